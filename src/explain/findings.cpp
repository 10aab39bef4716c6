#include "explain/findings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::explaining {
namespace {

constexpr std::size_t kMostNamed = 4;
// From here, a kernel that is limited by memory may look like one that is not.
constexpr double kDoubtfulBandwidth = 0.25;

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string traffic(double bytes, double us) {
  return fmt::format("{} in {} ({:.3g} GB/s)", format_bytes(static_cast<std::size_t>(bytes)),
                     format_time(us), bytes / us / 1e3);
}

}  // namespace

double bandwidth_share(const Facts& facts) {
  return facts.memory.us / std::min(facts.serial.elapsed_us, facts.spread.elapsed_us);
}

Finding Findings::make(Cause code, std::span<const std::uint32_t> tasks, std::string evidence,
                       std::string advice) const {
  Finding finding{.code = code, .evidence = std::move(evidence), .advice = std::move(advice)};
  for (const std::uint32_t task : tasks) {
    if (finding.tasks.size() == kMostNamed) break;
    finding.tasks.push_back(evidence_.serial.timeline.tasks[task].id);
    finding.labels.push_back(label_of(evidence_, task));
  }
  return finding;
}

std::vector<std::uint32_t> Findings::longest_on_path() const {
  std::vector<std::uint32_t> tasks = facts_.path.tasks;
  std::ranges::stable_sort(tasks, std::greater{},
                           [&](std::uint32_t task) { return facts_.task_us[task]; });
  return tasks;
}

Finding Findings::overlapped() const {
  const bool at_limit = facts_.chosen.elapsed_us < 1.3 * facts_.path.us;
  return make(Cause::kOverlapped, longest_on_path(),
              fmt::format("Tasks that take {} one after another were done in {}, {}with {:.1f} "
                          "streams busy on average in the traced run.",
                          format_time(facts_.work.us), format_time(facts_.chosen.elapsed_us),
                          facts_.chosen.fused_kernels != 0 ? "several in a kernel and " : "",
                          facts_.chosen.concurrency),
              at_limit ? "The run is near its critical path. To gain more, shorten these tasks."
                       : "The run is longer than its critical path. If the device has room, fewer "
                         "and larger tasks would bring it nearer.");
}

Finding Findings::chain() const {
  return make(Cause::kDependencyChain, longest_on_path(),
              fmt::format("The longest path, of {}, holds {} of the work.",
                          count_of(facts_.path.tasks.size(), "task"),
                          percent(facts_.path.us / facts_.work.us)),
              "Streams cannot shorten a chain. Make these tasks faster, or run independent work, "
              "such as the next batch, beside them.");
}

Finding Findings::lined_up() const {
  const bool faster = facts_.spread.elapsed_us < facts_.chosen.elapsed_us;
  return make(
      Cause::kDependencyChain, facts_.work.tasks,
      fmt::format("The tasks can overlap, but this run lined them up on {}. Side by side{} "
                  "they took {}, against {}.",
                  count_of(facts_.chosen.streams, "stream"),
                  facts_.chosen.fused_kernels != 0 ? " and unfused" : "",
                  format_time(facts_.spread.elapsed_us), format_time(facts_.chosen.elapsed_us)),
      faster ? fmt::format("Use mode {}{}.", to_string(evidence_.spread.timeline.mode),
                           evidence_.requested == Mode::kAuto ? "" : ", or auto")
             : "Nothing needs mending: this way is the faster.");
}

Finding Findings::reused_buffer() const {
  // The edge between the longest tasks is the one most worth removing.
  const ReuseEdge& edge = *std::ranges::max_element(facts_.reused, {}, [&](const ReuseEdge& e) {
    return facts_.task_us[e.earlier] + facts_.task_us[e.later];
  });
  const std::string later = quote(label_of(evidence_, edge.later));
  return make(
      Cause::kDependencyChain, std::vector{edge.earlier, edge.later},
      fmt::format("{} waits for {} only because it overwrites {}. The critical path has {}, and "
                  "without reuse would take {} instead of {}.",
                  later, quote(label_of(evidence_, edge.earlier)),
                  edge.buffer.empty() ? "a buffer that both use" : "buffer " + quote(edge.buffer),
                  count_of(facts_.reused.size(), "such edge"),
                  format_time(facts_.path_without_reuse_us), format_time(facts_.path.us)),
      fmt::format("Give {} a buffer of its own. That pays only if the device has room for both.",
                  later));
}

Finding Findings::launch_bound() const {
  const auto tasks = static_cast<double>(facts_.task_us.size());
  if (facts_.chosen.replayed) {
    return make(Cause::kLaunchBound, facts_.work.tasks,
                fmt::format("Even replayed, {} of work took {}. At {} a task, starting the job and "
                            "its kernels outweighs running them.",
                            format_time(facts_.work.us), format_time(facts_.chosen.elapsed_us),
                            format_time(facts_.work.us / tasks)),
                "Put more work in each task, with a larger batch or by fusing, or more tasks in "
                "each job.");
  }
  // Then the launch calls cannot be what the device waited for.
  if (facts_.spread.replayed && facts_.launching.us < 0.5 * facts_.work.us &&
      1.1 * facts_.spread.elapsed_us >= facts_.chosen.elapsed_us) {
    return make(Cause::kLaunchBound, facts_.work.tasks,
                fmt::format("The tasks hold {} of work and take {} to launch, yet the run took {}. "
                            "The rest went to its start, its end and the gaps between tasks.",
                            format_time(facts_.work.us), format_time(facts_.launching.us),
                            format_time(facts_.chosen.elapsed_us)),
                "Put more work in each task, with a larger batch or by fusing.");
  }
  std::string evidence = fmt::format(
      "A task takes {} to launch and {} to run, on average, so the device waits for "
      "the host.",
      format_time(facts_.launching.us / tasks), format_time(facts_.work.us / tasks));
  std::string advice = "Put more work in each task, with a larger batch or by fusing.";
  if (!facts_.spread.replayed) {
    evidence += " Without a replay, their time on the device cannot be told from that wait.";
    advice = "Declare the tasks replayable, if they are. Or put more work in each.";
  } else if (1.1 * facts_.spread.elapsed_us < facts_.chosen.elapsed_us) {
    advice = fmt::format(
        "Use mode replay, or auto on a graph that repeats: a replay took {}, "
        "{:.1f} times faster.",
        format_time(facts_.spread.elapsed_us), facts_.chosen.elapsed_us / facts_.spread.elapsed_us);
  }
  return make(Cause::kLaunchBound, facts_.launching.tasks, std::move(evidence), std::move(advice));
}

Finding Findings::costly_waits() const {
  return make(
      Cause::kLaunchBound, facts_.work.tasks,
      fmt::format("Side by side the tasks took {}, against {} one at a time. At {} a task, "
                  "passing work between streams costs more than overlap gains.",
                  format_time(facts_.spread.elapsed_us), format_time(facts_.serial.elapsed_us),
                  format_time(facts_.work.us / static_cast<double>(facts_.task_us.size()))),
      "Put more work in each task, with a larger batch or by fusing. Until then one stream "
      "is best, which auto finds by itself.");
}

Finding Findings::compute_saturated() const {
  std::string evidence = fmt::format(
      "The edges let {:.1f} tasks run at once, yet side by side they took {}, against {} one at a "
      "time: each fills the device by itself.",
      facts_.work.us / facts_.path.us, format_time(facts_.spread.elapsed_us),
      format_time(facts_.serial.elapsed_us));
  const double share = bandwidth_share(facts_);
  if (evidence_.device.memory_bytes_per_second <= 0) {
    evidence += " Its bandwidth is unknown, so full processors cannot be told from busy memory.";
  } else {
    evidence += fmt::format(" Their buffers account for {} of its bandwidth", percent(share));
    evidence += share < kDoubtfulBandwidth ? "."
                                           : ", at which full processors cannot be told from "
                                             "memory that is used inefficiently.";
  }
  if (evidence_.device.hardware_queues == 1 || facts_.spread.concurrency < 1.05) {
    evidence +=
        " They were hardly in flight together, so a full device cannot be told from a shared "
        "hardware queue.";
  }
  return make(
      Cause::kComputeSaturated, facts_.work.tasks, std::move(evidence),
      "No speed-up is to be had from streams. Do less work, as with a narrower type, or use "
      "another device.");
}

Finding Findings::memory_bound() const {
  const Layout& chosen = facts_.chosen;
  return make(
      Cause::kMemoryBound, facts_.memory.tasks,
      fmt::format("{} tasks move {}, at {} of the device's {:.0f} GB/s. Tasks side by side share "
                  "that bandwidth.",
                  chosen.fused_kernels != 0 ? "Unfused, the" : "The",
                  format_bytes(static_cast<std::size_t>(facts_.memory_bytes)),
                  percent(bandwidth_share(facts_)), evidence_.device.memory_bytes_per_second / 1e9),
      chosen.fused_kernels != 0 ? "Streams cannot help; only moving fewer bytes does, as fusing "
                                  "has. A narrower type would "
                                  "move fewer still."
                                : "Streams cannot help. Move fewer bytes: fuse these tasks with "
                                  "their neighbours, or use a "
                                  "narrower type.");
}

Finding Findings::transfer_bound() const {
  const bool up =
      evidence_.serial.timeline.tasks[facts_.transfers.tasks.front()].activity == Activity::kUpload;
  return make(
      Cause::kTransferBound, facts_.transfers.tasks,
      fmt::format("{} {} fills {} of the run, and computing {}.", up ? "Uploading" : "Downloading",
                  traffic(facts_.transfer_bytes, facts_.transfers.us),
                  percent(facts_.transfer_share), percent(facts_.compute_share)),
      "Copies in one direction share one link. Keep the data on the device between runs, "
      "copy a narrower type, or copy in chunks so that work on the first can start early.");
}

Finding Findings::pageable_copy() const {
  return make(Cause::kPageableCopy, facts_.pageable.tasks,
              fmt::format("Pageable memory was copied: {}. Workers stage it through pinned slices, "
                          "and it cannot be replayed.",
                          traffic(facts_.pageable_bytes, facts_.pageable.us)),
              "Pin the host buffer: \"memory\": \"pinned\" in a DAG, Memory::kPinned in C++, "
              "pin_memory() in PyTorch.");
}

Finding Findings::blocking_variable() const {
  return make(Cause::kLaunchBlocking, {},
              "CUDA_LAUNCH_BLOCKING is set, so each launch waits for its work to end. Every time "
              "in this report was measured that way.",
              "Unset CUDA_LAUNCH_BLOCKING where the process starts, and explain again.");
}

Finding Findings::blocking_tasks() const {
  return make(
      Cause::kLaunchBlocking, facts_.blocking.tasks,
      fmt::format("The launch calls of {} lasted as long as the tasks did, {} in all. "
                  "Waiting for the device cannot be told from slow work on the host.",
                  count_of(facts_.blocking.tasks.size(), "task"), format_time(facts_.blocking.us)),
      "Only enqueue work in these: do not synchronise, allocate or copy pageable memory. "
      "Move work on the host to a host task.");
}

}  // namespace launcher::explaining
