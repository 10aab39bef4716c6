#pragma once

#include <cuda_runtime_api.h>

#include "device/rounds.hpp"

namespace launcher::device {

struct DecideArgs {
  Decision decision;
  cudaGraphConditionalHandle handle;
  bool is_first;
};

/// A kernel of one thread that sets the handle to what decide() gives. It is safe to launch early.
const void* decide_kernel();

}  // namespace launcher::device
