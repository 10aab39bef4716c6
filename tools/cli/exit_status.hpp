#pragma once

#include <cstdint>
#include <string_view>

#include "launcher/error.hpp"

namespace launcher::cli {

enum ExitStatus : std::uint8_t { kDone = 0, kFailed = 1, kBadInput = 2, kNoDaemon = 3 };

/// For a request that was refused with `code`: bad input, unless the same request might work later.
inline ExitStatus exit_status_of_refusal(std::string_view code) {
  for (const ErrorCode passing :
       {ErrorCode::kBusy, ErrorCode::kOutOfMemory, ErrorCode::kDeviceLost, ErrorCode::kDeviceError,
        ErrorCode::kStopping, ErrorCode::kTaskFailed, ErrorCode::kInternal}) {
    if (code == to_string(passing)) return kFailed;
  }
  return kBadInput;
}

}  // namespace launcher::cli
