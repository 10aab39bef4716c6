#pragma once

#include <string_view>

// The daemon's log, on standard error. Any thread may write to it.
namespace launcher::ipc {

void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);

}  // namespace launcher::ipc
