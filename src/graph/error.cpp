#include "launcher/error.hpp"

#include <array>
#include <new>

namespace launcher {

std::string_view to_string(ErrorCode code) noexcept {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"invalid_dag", "invalid_argument", "invalid_request", "unsupported", "compile_failed",
       "io_error", "no_device", "out_of_memory", "task_failed", "device_error", "device_lost",
       "busy", "limit_exceeded", "not_found", "timeout", "not_run", "stopping", "internal"});
  static_assert(kNames.size() == static_cast<std::size_t>(ErrorCode::kInternal) + 1);
  return kNames[static_cast<std::size_t>(code)];
}

Error current_error(ErrorCode fallback) {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::kOutOfMemory, "out of host memory"};
  } catch (const std::exception& error) {
    return {fallback, error.what()};
  } catch (...) {
    return {fallback, "an exception that is not a std::exception"};
  }
}

}  // namespace launcher
