#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/explain.hpp"

namespace launcher::check {

/// A graph whose explanation on a large GPU is known beforehand.
struct Case {
  /// Fit for a file's name.
  std::string name;
  std::function<Graph()> build;
  Mode mode = Mode::kAuto;
  std::optional<Cause> verdict;
  /// It must be among the findings.
  std::optional<Cause> finding;
};

/// Each kind of case at three sizes. Those for the CPU device are small, and expect only what holds
/// on any machine. Under CUDA_LAUNCH_BLOCKING there are fewer, and they expect that finding.
std::vector<Case> cases_for(const DeviceInfo& device);

}  // namespace launcher::check
