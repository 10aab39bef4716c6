#pragma once

// Memory and events that belong to somebody else. See Launcher for what each does.

#include "device/cuda/handle.hpp"
#include "launcher/sharing.hpp"

namespace launcher::device {

std::shared_ptr<void> open_cuda_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                       std::size_t size_bytes);
std::shared_ptr<void> pin_for_cuda(void* address, std::size_t size_bytes);
EventHandle open_cuda_event(const IpcHandle& handle);

}  // namespace launcher::device
