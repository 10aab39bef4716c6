#pragma once

#include <functional>

namespace soak {

/// A function for this thread that launches one tiny kernel on the GPU, and waits for it.
std::function<void()> bare_kernel(int gpu);

}  // namespace soak
