#pragma once

#include <array>
#include <string_view>

#include "ipc/protocol/requests.hpp"

namespace launcher::ipc {

/// The values of the field "request", in the order of Request's alternatives.
inline constexpr auto kRequestKinds =
    std::to_array<std::string_view>({"submit", "prepare", "run", "store", "share", "release",
                                     "cancel", "status", "watch", "stop", "fetch"});
static_assert(kRequestKinds.size() == std::variant_size_v<Request>);

}  // namespace launcher::ipc
