#pragma once

#include "device/device.hpp"

namespace launcher::device {

/// Throws kNoDevice, with the cause.
std::unique_ptr<Device> open_cuda(int ordinal);

/// Device::record(), by stream capture. `early_launch` says whether the card can launch early.
std::unique_ptr<Recording> record_on_cuda(const RecordingScript& script, Stream stream,
                                          bool early_launch);

void name_thread_for_profiler(const std::string& name) noexcept;

}  // namespace launcher::device
