#pragma once

#include <c10/core/Device.h>

#include <vector>

#include "launcher/launcher.hpp"

namespace launcher::pytorch {

/// The process's launcher for a device, made on first use. It is never destroyed.
Launcher& engine(c10::Device device);

/// Those made so far.
std::vector<Launcher*> engines();

}  // namespace launcher::pytorch
