#pragma once

#include "device/device.hpp"

namespace launcher::device {

std::unique_ptr<Device> open_cpu();

std::unique_ptr<OwnedStream> create_cpu_stream(const std::string& name);
std::unique_ptr<Event> create_cpu_event();
std::unique_ptr<Recording> record_on_cpu(const RecordingScript& script);

}  // namespace launcher::device
