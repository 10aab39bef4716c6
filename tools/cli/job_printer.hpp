#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ipc/client/event.hpp"
#include "ipc/protocol/requests.hpp"
#include "tools/cli/progress_bar.hpp"

namespace launcher::cli {

/// Prints the events of one request for a person to read. The length of what it prints does not
/// grow with the number of tasks or runs.
class JobPrinter {
 public:
  explicit JobPrinter(const ipc::RunSettings& settings)
      : asked_mode_(settings.mode), repeat_(settings.repeat) {}

  void show(const ipc::Event& event);
  void show_progress();

 private:
  void show_accepted(const ipc::Event& event);
  void show_task(const ipc::Event& event);
  void show_job(const ipc::Event& event);
  void show_unlisted_tasks() const;
  void show_run_times() const;

  Mode asked_mode_;
  std::int64_t repeat_;
  ProgressBar bar_;
  bool is_accepted_ = false;
  /// The loop that the last `progress` event was about, until its own event.
  std::optional<LoopCount> loop_;
  std::int64_t tasks_ = 0;
  std::int64_t tasks_ended_ = 0;
  std::int64_t failures_listed_ = 0;
  /// By state.
  std::map<std::string, std::int64_t> unlisted_tasks_;
  std::set<std::string> warnings_;

  std::int64_t runs_done_ = 0;
  double first_run_us_ = 0;
  /// The latest run's mode, and the times since the mode, or whether it is settled, last changed.
  std::string mode_;
  bool settled_ = false;
  std::vector<double> times_us_;
};

/// The `dtype` and `shape` of an output or a named buffer.
TensorType type_in(const Value::Object& fields);
/// The device of an `accepted` or `status` event, and why it was chosen.
std::string describe_device(const ipc::Event& event);

}  // namespace launcher::cli
