#pragma once

#include <span>

#include "explain/facts.hpp"

namespace launcher::explaining {

/// Puts each finding into words. Which of them hold is decided in verdict.cpp.
class Findings {
 public:
  Findings(const Evidence& evidence, const Facts& facts) : evidence_(evidence), facts_(facts) {}

  [[nodiscard]] Finding overlapped() const;
  [[nodiscard]] Finding chain() const;
  /// The tasks can overlap, but the mode lined them up.
  [[nodiscard]] Finding lined_up() const;
  [[nodiscard]] Finding reused_buffer() const;
  [[nodiscard]] Finding launch_bound() const;
  /// Spreading the tasks over streams made them slower.
  [[nodiscard]] Finding costly_waits() const;
  [[nodiscard]] Finding compute_saturated() const;
  [[nodiscard]] Finding memory_bound() const;
  [[nodiscard]] Finding transfer_bound() const;
  [[nodiscard]] Finding pageable_copy() const;
  [[nodiscard]] Finding blocking_variable() const;
  [[nodiscard]] Finding blocking_tasks() const;

 private:
  [[nodiscard]] Finding make(Cause code, std::span<const std::uint32_t> tasks, std::string evidence,
                             std::string advice) const;
  [[nodiscard]] std::vector<std::uint32_t> longest_on_path() const;

  const Evidence& evidence_;
  const Facts& facts_;
};

/// The share of the device's bandwidth that the faster unfused run used.
double bandwidth_share(const Facts& facts);

}  // namespace launcher::explaining
