#include "job/loops.hpp"

namespace launcher::job {

std::optional<device::LoopStatus> Loops::status_of(std::uint32_t task) const {
  const graph::Structure& structure = form_.structure();
  const std::uint32_t control = structure.tasks[task].control;
  if (control == graph::kNone || !structure.controls[control].is_loop()) return std::nullopt;
  const device::LoopStatus& status = instance_.status(control);
  return device::LoopStatus{device::load_word(status.rounds), device::load_word(status.state)};
}

std::vector<LoopCount> Loops::counts(bool only_running) const {
  const graph::Structure& structure = form_.structure();
  std::vector<LoopCount> counts;
  for (std::uint32_t task = 0; task < structure.tasks.size(); ++task) {
    const std::optional<device::LoopStatus> status = status_of(task);
    if (!status || (only_running && status->state != device::LoopStatus::kRunning)) continue;
    counts.push_back({structure.task_name(task), static_cast<std::int64_t>(status->rounds),
                      structure.controls[structure.tasks[task].control].limit});
  }
  return counts;
}

}  // namespace launcher::job
