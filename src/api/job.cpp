#include "launcher/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "device/fork.hpp"
#include "job/job_impl.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

constexpr std::array<std::string_view, 4> kModeNames{"auto", "serial", "threads", "replay"};
constexpr std::array<std::string_view, 3> kFusionNames{"auto", "off", "on"};

// In a forked child, a job that had not ended never will.
void require_progress(Job::Impl& job) {
  if (device::is_forked() && !job.wait_for(std::chrono::nanoseconds(0))) device::refuse_if_forked();
}

}  // namespace

std::string_view to_string(Mode mode) noexcept {
  return kModeNames[static_cast<std::size_t>(mode)];
}

std::string_view to_string(Fusion fusion) noexcept {
  return kFusionNames[static_cast<std::size_t>(fusion)];
}

std::string_view to_string(TaskState state) noexcept {
  constexpr std::array<std::string_view, 4> kNames{"done", "failed", "skipped", "cancelled"};
  return kNames[static_cast<std::size_t>(state)];
}

std::string_view to_string(JobState state) noexcept {
  constexpr std::array<std::string_view, 3> kNames{"done", "failed", "cancelled"};
  return kNames[static_cast<std::size_t>(state)];
}

Mode parse_mode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found != kModeNames.end()) return static_cast<Mode>(found - kModeNames.begin());
  throw Error(ErrorCode::kInvalidArgument,
              fmt::format("unknown mode {}{}; the modes are {}", quote(name),
                          suggestion(name, kModeNames), fmt::join(kModeNames, ", ")));
}

Fusion parse_fusion(std::string_view name) {
  const auto* found = std::ranges::find(kFusionNames, name);
  if (found != kFusionNames.end()) return static_cast<Fusion>(found - kFusionNames.begin());
  throw Error(ErrorCode::kInvalidArgument,
              fmt::format("fusion is auto, on or off, not {}", quote(name)));
}

const Array& JobResult::output(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const NamedArray& entry : outputs) {
    if (entry.name == name) return entry.array;
    names.emplace_back(entry.name);
  }
  throw Error(ErrorCode::kInvalidArgument,
              state == JobState::kDone
                  ? fmt::format("there is no output {}{}", quote(name), suggestion(name, names))
                  : fmt::format("there is no output {}: the job's state is {}", quote(name),
                                to_string(state)));
}

std::uint64_t Job::id() const noexcept { return impl_->id(); }

JobResult Job::wait() const {
  require_progress(*impl_);
  impl_->wait_for(std::nullopt);
  return impl_->result();
}

bool Job::wait_for(std::chrono::nanoseconds timeout) const {
  require_progress(*impl_);
  return impl_->wait_for(timeout);
}

void Job::cancel() const noexcept { impl_->cancel(); }

std::vector<LoopCount> Job::running_loops() const { return impl_->running_loops(); }

void Job::order_before(Stream stream) const {
  require_progress(*impl_);
  impl_->order_before(stream);
}

}  // namespace launcher
