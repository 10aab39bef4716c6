#pragma once

#include "launcher/graph.hpp"

namespace launcher::ops {

/// Writes Fill or Random contents to host memory, now.
void write_contents(const Contents& contents, const TensorType& type, void* address);

/// Enqueues the same bytes to device memory.
void enqueue_contents(const Contents& contents, const TensorType& type, void* address,
                      Stream stream);

/// Loads every built-in kernel on the current device, so that no later launch has to: loading
/// waits for running kernels. Does nothing for the CPU device.
void preload(DeviceKind kind);

}  // namespace launcher::ops
