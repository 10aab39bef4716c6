#pragma once

#include "exec/instance.hpp"
#include "exec/services.hpp"

namespace launcher::exec {

/// Takes the times of one traced run, and puts the host's and the device's on one clock.
class Tracer {
 public:
  /// `armed` must have been made for traced runs.
  Tracer(Services& services, const Loaded& program, const Instance::Armed& armed);

  /// Before the run, with one of its streams, which is idle.
  Async start(std::uint32_t borrowed);
  void set_origin(Clock::time_point origin) noexcept { origin_ = origin; }

  /// Called around a step by whoever launches it. A step that does not reach end() has not run.
  void begin(std::uint32_t step, const TaskContext& context);
  void end(std::uint32_t step, Stream stream, bool staged);

  /// Once the device has finished the run without a fault.
  [[nodiscard]] std::shared_ptr<const Timeline> timeline(const JobResult& result) const;

 private:
  struct Step {
    /// Before its first event was recorded, and before and after its launch.
    Clock::time_point marked, begun, ended;
    int worker = -1;
    bool ran = false;
    bool staged = false;
  };

  /// Whether begin() and end() record its events, which a replay does by itself.
  [[nodiscard]] bool is_stamped_here(std::uint32_t step) const;
  [[nodiscard]] double host_us(Clock::time_point time) const;
  [[nodiscard]] TimedTask describe(std::uint32_t task) const;
  [[nodiscard]] std::vector<Interval> read_stamps() const;
  [[nodiscard]] Interval without_overhead(std::uint32_t step, Interval stamps) const;
  void number_branches(std::uint32_t step, std::vector<TimedTask>& tasks, int& streams) const;

  Services& services_;
  const Loaded& program_;
  const graph::Structure& structure_;
  const Instance::Armed& armed_;
  const Schedule& schedule_;
  std::vector<Step> steps_;
  StampCosts costs_;
  std::unique_ptr<device::Event> anchor_;
  Clock::time_point anchor_marked_;
  Clock::time_point origin_;
};

}  // namespace launcher::exec
