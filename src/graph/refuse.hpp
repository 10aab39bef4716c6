#pragma once

#include <fmt/core.h>

#include <utility>

#include "launcher/error.hpp"

namespace launcher::graph {

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> problem, Args&&... args) {
  throw Error(ErrorCode::kInvalidDag, fmt::format(problem, std::forward<Args>(args)...));
}

}  // namespace launcher::graph
