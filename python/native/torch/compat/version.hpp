#pragma once

#include <torch/version.h>

namespace launcher::pytorch {

/// The 16 of PyTorch 2.16. Only this folder may ask.
inline constexpr int kTorchSeries = TORCH_VERSION_MINOR;

}  // namespace launcher::pytorch
