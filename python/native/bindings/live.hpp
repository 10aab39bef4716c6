#pragma once

#include <nanobind/nanobind.h>

#include "proof/follower.hpp"
#include "torch/intercept/session.hpp"

namespace launcher::python {

struct Live {
  std::shared_ptr<pytorch::Habits> habits;
};

/// Calls `work` in this thread's session, which is opened if there is none. Says if that is live.
/// `follower` may be null.
bool run_live(const Live& live, Follower* follower, c10::function_ref<void()> work);

void bind_live(nanobind::module_& module);

}  // namespace launcher::python
