#pragma once

#include "job/names.hpp"

namespace launcher::job {

/// The host's side of the loops of one run, wherever their rounds are run. Any thread may call it
/// while the form and the instance last.
class Loops {
 public:
  Loops(const Form& form, const Instance& instance) noexcept : form_(form), instance_(instance) {}

  /// Has each of them end before its next round.
  void stop() const noexcept { device::store_word(instance_.signals().stop, 1); }
  /// Whether one has ended early, for that or for an alarm.
  [[nodiscard]] bool is_interrupted() const noexcept {
    return device::load_word(instance_.signals().interrupted) != 0;
  }

  /// Nothing unless that task of the form is a loop.
  [[nodiscard]] std::optional<device::LoopStatus> status_of(std::uint32_t task) const;
  [[nodiscard]] std::vector<LoopCount> counts(bool only_running) const;

 private:
  const Form& form_;
  const Instance& instance_;
};

}  // namespace launcher::job
