#pragma once

#include "program/instance.hpp"
#include "trace/stamp_costs.hpp"

namespace launcher::trace {

/// Takes the times of one traced run, and puts the host's and the device's on one clock.
class Tracer {
 public:
  /// `name` is the graph's. `armed` must have been made for traced runs.
  Tracer(runtime::Services& services, std::string_view name, const program::Form& form,
         const program::Instance::Armed& armed);

  /// Before the run, with one of its streams, which is idle.
  runtime::Async start(Calibration& calibration, std::uint32_t borrowed);
  void set_origin(runtime::Clock::time_point origin) noexcept;
  /// For a round of a body that the host runs, which it counts.
  Tracer& next_round(std::size_t control, std::size_t which);

  /// Called around a step by whoever launches it. A step that does not reach end() has not run.
  void begin(std::uint32_t step, const TaskContext& context);
  void end(std::uint32_t step, Stream stream, bool staged);

  /// Once the device has finished the run without a fault.
  [[nodiscard]] std::shared_ptr<const Timeline> timeline(const JobResult& result) const;

 private:
  struct StepTimes {
    /// Before its first event was recorded, and before and after its launch.
    runtime::Clock::time_point marked, begun, ended;
    int worker = -1;
    bool ran = false;
    bool staged = false;
  };

  void share_clock(const Tracer& outermost);
  /// Whether begin() and end() record its events, which a replay does by itself.
  [[nodiscard]] bool is_stamped_here(std::uint32_t step) const;
  [[nodiscard]] double host_us(runtime::Clock::time_point time) const;
  [[nodiscard]] TimedTask describe(std::uint32_t task) const;
  [[nodiscard]] std::vector<Interval> read_stamps() const;
  [[nodiscard]] Interval without_overhead(std::uint32_t step, Interval stamps) const;
  [[nodiscard]] std::vector<Timeline> timelines_of_bodies(const JobResult& result) const;
  void number_branches(std::uint32_t step, std::vector<TimedTask>& tasks, int& streams) const;

  runtime::Services& services_;
  std::string name_;
  const program::Form& form_;
  const graph::Structure& structure_;
  const program::Instance::Armed& armed_;
  const program::Schedule& schedule_;
  std::vector<StepTimes> steps_;
  StampCosts costs_;
  std::vector<std::vector<std::unique_ptr<Tracer>>> bodies_;  // As Instance::Armed::bodies.
  std::int64_t rounds_ = 0;
  std::shared_ptr<device::Event> anchor_;
  runtime::Clock::time_point anchor_marked_;
  runtime::Clock::time_point origin_;
};

}  // namespace launcher::trace
