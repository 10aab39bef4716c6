#pragma once

#include "launcher/launcher.hpp"

namespace launcher::check {

/// Prints traced task times beside CUPTI's for untraced runs. True if all agree within 10% or 3 us.
bool compare_task_times(Launcher& launcher);

}  // namespace launcher::check
