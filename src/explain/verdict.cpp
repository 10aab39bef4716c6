// Decides which findings hold, and in which order. docs/explain.md gives these rules in words.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "explain/findings.hpp"

namespace launcher {
namespace {

using explaining::Facts;
using explaining::Findings;
using explaining::Layout;

// Kernels that fill the device still gain up to a tenth, from overlapping their first and last
// blocks. So a smaller ratio than this is no gain.
constexpr double kGain = 1.2;
// Simple pointwise kernels reach 85% of the bandwidth, strided and broadcasting ones about half,
// and large matrix products under a third.
constexpr double kBusyMemory = 0.4;
constexpr double kFullMemory = 0.6;
// Tasks this long, on average, hide any launch of ours.
constexpr double kHidesLaunchUs = 100;
// The device can hardly start kernels faster than tasks this short end.
constexpr double kTinyUs = 5;
constexpr int kMostQueues = 32;

double mean_task_us(const Facts& facts) {
  return facts.work.us / static_cast<double>(facts.task_us.size());
}

// Launched one by one, the tasks leave the device idle, or keep the launching thread busy.
bool are_short(const Facts& facts) {
  const double serial_us = facts.serial.elapsed_us;
  return (facts.work.us < 0.75 * serial_us && mean_task_us(facts) < kHidesLaunchUs) ||
         facts.launching.us - facts.blocking.us > 0.65 * serial_us;
}

bool is_wide(const Facts& facts) { return facts.work.us >= kGain * facts.path.us; }

bool overlaps(const Facts& facts, const Layout& run) {
  if (run.streams < 2 || run.fused_kernels != 0 || !is_wide(facts)) return false;
  if (facts.work.us >= kGain * run.elapsed_us) return true;
  // Short tasks are timed too coarsely for that test alone.
  return are_short(facts) && run.replayed && run.concurrency >= kGain &&
         facts.serial.elapsed_us >= kGain * run.elapsed_us;
}

// A fused run is faster for two reasons, so its overlap is judged on the unfused tasks. Short ones
// may now run at once inside a kernel, on one stream.
bool keeps_up_with_spread(const Facts& facts) {
  const Layout& run = facts.chosen;
  if (run.concurrency > 1.1) return run.elapsed_us < 1.1 * facts.spread.elapsed_us;
  return run.fused_kernels != 0 && run.replayed && are_short(facts) &&
         kGain * run.elapsed_us < facts.spread.elapsed_us;
}

bool waits_for_launches(const Facts& facts, bool overlapped) {
  const Layout& run = facts.chosen;
  if (!are_short(facts) || facts.memory.us > kFullMemory * run.elapsed_us) return false;
  if (!overlapped && facts.work.us < 0.75 * run.elapsed_us) return true;
  if (run.replayed) return !overlapped && is_wide(facts) && mean_task_us(facts) < kTinyUs;
  if (facts.spread.replayed) return run.elapsed_us >= kGain * facts.spread.elapsed_us;
  return run.elapsed_us >= kGain * facts.path.us ||
         facts.launching.us > 0.85 * facts.serial.elapsed_us;
}

class Judgement {
 public:
  Judgement(const Evidence& evidence, const Facts& facts)
      : evidence_(evidence),
        facts_(facts),
        words_(evidence, facts),
        can_overlap_(overlaps(facts, facts.spread)),
        overlapped_(overlaps(facts, facts.chosen) ||
                    (can_overlap_ && keeps_up_with_spread(facts))) {
    add_causes();
    add_remarks();
  }

  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  // Whether tasks side by side gain nothing, whatever the edges allow.
  [[nodiscard]] bool device_is_full() const { return device_is_full_; }

 private:
  using Describe = Finding (Findings::*)() const;

  void add_if(bool holds, Describe describe) {
    if (!holds || std::ranges::find(added_, describe) != added_.end()) return;
    added_.push_back(describe);
    findings_.push_back((words_.*describe)());
  }

  // Each of these would be the verdict if none came before it.
  void add_causes() {
    const double bandwidth = bandwidth_share(facts_);
    const bool stalls = !overlapped_ && !facts_.chosen.replayed;
    add_if(stalls && evidence_.device.launch_blocking, &Findings::blocking_variable);
    add_if(stalls && !evidence_.device.launch_blocking && facts_.blocking.us > 0.5 * facts_.work.us,
           &Findings::blocking_tasks);
    add_if(copies_fill(0.5) && facts_.transfer_share >= 0.7 * facts_.compute_share,
           &Findings::transfer_bound);
    add_if(waits_for_launches(facts_, overlapped_), &Findings::launch_bound);
    add_if(!is_wide(facts_), &Findings::chain);
    device_is_full_ = bandwidth >= kFullMemory && facts_.work.us < 1.5 * facts_.spread.elapsed_us;
    add_if(device_is_full_, &Findings::memory_bound);
    add_if(overlapped_, &Findings::overlapped);
    if (!findings_.empty()) return;

    if (can_overlap_) {
      add_if(true, &Findings::lined_up);
    } else if (kGain * facts_.path.us > facts_.spread.elapsed_us) {
      add_if(true, &Findings::chain);
    } else if (bandwidth < kBusyMemory && mean_task_us(facts_) < kHidesLaunchUs &&
               facts_.spread.elapsed_us > kGain * facts_.serial.elapsed_us) {
      add_if(true, &Findings::costly_waits);
    } else {
      device_is_full_ = true;
      add_if(true,
             bandwidth >= kBusyMemory ? &Findings::memory_bound : &Findings::compute_saturated);
    }
  }

  void add_remarks() {
    add_if(evidence_.device.launch_blocking, &Findings::blocking_variable);
    add_if(!evidence_.device.launch_blocking && facts_.blocking.us > 0.1 * facts_.work.us,
           &Findings::blocking_tasks);
    add_if(copies_fill(0.25), &Findings::transfer_bound);
    add_if(!facts_.pageable.tasks.empty(), &Findings::pageable_copy);
    add_if(bandwidth_share(facts_) >= kBusyMemory, &Findings::memory_bound);
    add_if(can_overlap_ && facts_.chosen.streams == 1 && !are_short(facts_), &Findings::lined_up);
    add_if(!facts_.reused.empty(), &Findings::reused_buffer);
  }

  [[nodiscard]] bool copies_fill(double share) const {
    return !facts_.transfers.tasks.empty() && facts_.transfer_share >= share;
  }

  const Evidence& evidence_;
  const Facts& facts_;
  Findings words_;
  bool can_overlap_;
  bool overlapped_;
  bool device_is_full_ = false;
  std::vector<Describe> added_;
  std::vector<Finding> findings_;
};

std::vector<std::string> warnings_of(const Evidence& evidence, const Facts& facts) {
  std::vector<std::string> warnings = evidence.warnings;
  // That one is a finding.
  std::erase_if(warnings, [&](const std::string& warning) {
    return evidence.device.launch_blocking && warning.starts_with("CUDA_LAUNCH_BLOCKING");
  });
  const int queues = evidence.device.hardware_queues;
  const std::size_t streams = std::max(facts.chosen.streams, facts.spread.streams);
  if (queues > 0 && queues < kMostQueues && std::cmp_greater(streams, queues)) {
    warnings.push_back(
        fmt::format("too few hardware queues: {} for {} streams, so some streams wait for others; "
                    "set CUDA_DEVICE_MAX_CONNECTIONS={} before the process starts",
                    queues, streams, kMostQueues));
  }
  return warnings;
}

}  // namespace

std::string_view to_string(Cause cause) noexcept {
  constexpr std::array<std::string_view, 8> kNames{
      "overlapped",   "dependency_chain", "launch_bound",  "compute_saturated",
      "memory_bound", "transfer_bound",   "pageable_copy", "launch_blocking"};
  return kNames[static_cast<std::size_t>(cause)];
}

Explanation explain(Evidence evidence) {
  const Facts facts = explaining::facts_of(evidence);
  const Judgement judgement(evidence, facts);

  const double fastest_us =
      std::min({facts.serial.elapsed_us, facts.spread.elapsed_us, facts.chosen.elapsed_us});
  const DeviceInfo& device = evidence.device;
  const double cores_us =
      device.kind == DeviceKind::kCpu ? facts.work.us / std::max(device.processors, 1) : 0;
  const double least_us =
      judgement.device_is_full()
          ? fastest_us
          : std::min(fastest_us,
                     std::max({facts.path.us, facts.memory.us, facts.transfers.us, cores_us}));
  Explanation result{.verdict = judgement.findings().front().code,
                     .speedup_over_serial = facts.serial.elapsed_us / facts.chosen.elapsed_us,
                     .best_speedup = facts.serial.elapsed_us / least_us,
                     .work_us = facts.work.us,
                     .critical_path_us = facts.path.us,
                     .findings = judgement.findings(),
                     .warnings = warnings_of(evidence, facts)};
  for (const std::uint32_t task : facts.path.tasks) result.critical_path.push_back(TaskId{task});
  result.evidence = std::move(evidence);
  return result;
}

}  // namespace launcher
