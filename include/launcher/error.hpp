#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace launcher {

/// Why something failed. The names from to_string() are the protocol's `code` values.
enum class ErrorCode : std::uint8_t {
  kInvalidDag,       ///< The graph, or a file it names, is wrong.
  kInvalidArgument,  ///< An option or a call is wrong.
  kInvalidRequest,   ///< A protocol line is wrong.
  kUnsupported,      ///< Valid, but this device or build cannot do it.
  kCompileFailed,    ///< A kernel did not compile; the message holds the compiler's log.
  kIoError,          ///< A file or socket could not be read or written.
  kNoDevice,         ///< The device asked for is not there.
  kOutOfMemory,      ///< Only this job is affected.
  kTaskFailed,       ///< A task threw, or its launch was refused.
  kDeviceError,      ///< A device call failed and the device still works.
  kDeviceLost,       ///< A kernel faulted: CUDA is unusable until the process ends.
  kBusy,             ///< A limit on queued work was reached; try again later.
  kLimitExceeded,    ///< The request is too large, and would be refused again.
  kNotFound,         ///< No such job, handle or named buffer, or not since the last restart.
  kTimeout,          ///< The job outlasted its timeout.
  kNotRun,           ///< A job that it was to run after did not end as done.
  kStopping,         ///< The daemon is stopping.
  kInternal,         ///< A bug in the launcher.
};

/// For example "invalid_dag".
std::string_view to_string(ErrorCode code) noexcept;

/// The one exception type that the library throws.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

/// The exception being handled, as an Error. One of another type gets the code `fallback`.
/// Call it only inside a catch block.
Error current_error(ErrorCode fallback = ErrorCode::kInternal);

}  // namespace launcher
