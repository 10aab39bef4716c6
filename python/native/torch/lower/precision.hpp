#pragma once

#include "torch/lower/trace.hpp"

namespace launcher::pytorch {

/// Whether PyTorch's own kernel for a convolution in float32 rounds its factors to TF32. Where that
/// is allowed, cuDNN does it for some shapes only. The first call for a shape waits for the device.
bool convolves_in_tf32(const Step& convolution, c10::Device device);

}  // namespace launcher::pytorch
