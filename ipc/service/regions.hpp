#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ipc/service/scheduler.hpp"

namespace launcher::ipc {

/// The parts of one shared allocation that open jobs use, so that the scheduler can order those
/// jobs as it does on a named buffer. Any thread may use it.
class Regions {
 public:
  using Uses = std::vector<std::pair<std::shared_ptr<Scheduler::Claims>, bool>>;

  /// Adds the queue of these bytes to `uses`, and that of every part in use that overlaps them.
  void use(std::size_t offset_bytes, std::size_t size_bytes, bool writes, Uses& uses);
  /// Leaves each queue in the list once, as written if any use of it is.
  static void merge(Uses& uses);

 private:
  std::mutex mutex_;  // Guards all that follows.
  /// By their first byte and their end. Those that nobody holds go once there are sweep_at_.
  std::map<std::pair<std::size_t, std::size_t>, std::weak_ptr<Scheduler::Claims>> parts_;
  std::size_t longest_bytes_ = 0;
  std::size_t sweep_at_ = 0;
};

/// Gives the same Regions for an allocation, whoever shares it and however often. Any thread may
/// use it.
class SharedAllocations {
 public:
  std::shared_ptr<Regions> find(const std::string& identity);

 private:
  std::mutex mutex_;  // Guards all that follows.
  std::map<std::string, std::weak_ptr<Regions>> all_;
  std::size_t sweep_at_ = 0;
};

}  // namespace launcher::ipc
