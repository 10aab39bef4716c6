#pragma once

#include "job/executor.hpp"
#include "ops/contents.hpp"

namespace launcher::testing {

/// For an executor that has these passes, and stores no choices.
inline job::Executor::Parts parts_with(std::span<const passes::Pass> passes) {
  return {{ops::write_contents, ops::enqueue_contents}, passes};
}

}  // namespace launcher::testing
