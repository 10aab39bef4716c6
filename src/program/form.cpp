#include "program/form.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "graph/alarm.hpp"
#include "graph/edges.hpp"
#include "launcher/text.hpp"
#include "passes/fuse/fuse.hpp"
#include "sync/cores.hpp"

namespace launcher::program {
namespace {

constexpr int kMaxFailedRecordings = 3;
// NVRTC gains little from more.
constexpr std::size_t kMostCompilers = 4;
// Profiling takes an event a task.
constexpr std::size_t kMaxProfiledTasks = 32768;
constexpr double kShortRunUs = 250'000;

// For its schedules, its prepared operations, and the flow graphs of the instances that are kept.
constexpr std::size_t kPlanBytesPerTask = 768;
constexpr std::size_t kPlanBytesPerEdge = 32;

void throw_if_set(const std::atomic<bool>* stop) {
  if (stop != nullptr && *stop) throw Error(ErrorCode::kStopping, "the launcher is ending");
}

// Whether the CPU takes less time for all of its tasks than to start a thread for some of them.
bool is_tiny(const graph::Structure& structure) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 20U;
  std::size_t size_bytes = 0;
  for (const graph::Task& task : structure.tasks) {
    if (task.control != graph::kNone) {
      const auto& bodies = structure.controls[task.control].bodies;
      const auto is_large = [](const graph::Nested& body) { return !is_tiny(*body.structure); };
      if (structure.controls[task.control].is_loop() || std::ranges::any_of(bodies, is_large))
        return false;
    } else if (task.call == graph::kNone || !task.traits.early_launch) {
      return false;  // Only for the small built-in operations does the time follow from the bytes.
    }
    for (const auto* ids : {&task.reads, &task.writes}) {
      for (const BufferId id : *ids) size_bytes += structure.buffer(id).size_bytes;
    }
  }
  return size_bytes <= kMaxBytes;
}

}  // namespace

Form::Form(std::shared_ptr<const graph::Structure> structure, device::Device& device,
           const std::atomic<bool>* stop)
    : structure_(std::move(structure)),
      dag_(graph::infer_edges(*structure_)),
      is_on_cpu_(device.info().kind == DeviceKind::kCpu),
      replay_(plan::check_replay(*structure_, dag_)),
      weights_(std::make_shared<std::vector<plan::Weight>>(plan::guess_weights(*structure_))) {
  has_alarm_ = graph::has_alarm(*structure_);
  host_bytes_ = graph::host_bytes(*structure_) + (kPlanBytesPerTask * dag_.size()) +
                (kPlanBytesPerEdge * dag_.edges().entries());
  prepare_operations(device, stop);
  prepare_bodies(device, stop);
  std::vector<std::size_t> scratch_bytes(operations_.size());
  std::ranges::transform(operations_, scratch_bytes.begin(), &PreparedOp::scratch_bytes);
  memory_ = plan::plan_memory(*structure_, dag_, scratch_bytes);
  throw_if_set(stop);
  for (const graph::Buffer& buffer : structure_->buffers) {
    if (buffer.storage == graph::Storage::kExternal) externals_.push_back(buffer.root);
    if (buffer.storage != graph::Storage::kDeclared) continue;
    has_declared_buffers_ = true;
    if (buffer.written) overwritten_.push_back(buffer.root);
  }
  schedules_[static_cast<std::size_t>(Variant::kThreads)] =
      plan_schedule(Variant::kThreads, *weights_, false);
}

// Each takes the compiler a sixth of a second or more. An error is met again, and reported, later.
void Form::compile_ahead(device::Device& device, const std::atomic<bool>* stop) {
  std::vector<std::uint32_t> calls;
  for (std::size_t task = 0; task < structure_->tasks.size(); ++task) {
    if (passes::is_group(*structure_, task)) calls.push_back(structure_->tasks[task].call);
  }
  std::ranges::sort(calls);
  calls.erase(std::unique(calls.begin(), calls.end()), calls.end());  // NOLINT(*-use-ranges)
  const std::size_t count =
      std::min({kMostCompilers, calls.size(), static_cast<std::size_t>(usable_cores() / 2)});
  std::vector<std::jthread> compilers;
  // Neighbours often share a kernel, so each thread starts far from the others.
  for (std::size_t own = 0; own < count && count > 1; ++own) {
    compilers.emplace_back([&, own] {
      const device::Device::Scope scope(device);
      for (std::size_t i = own * calls.size() / count; i < (own + 1) * calls.size() / count; ++i) {
        try {
          throw_if_set(stop);
          const graph::Call& call = structure_->calls[calls[i]];
          operations_[calls[i]] = call.operation->cuda(call.arguments, device);
        } catch (...) {
          return;
        }
      }
    });
  }
}

void Form::prepare_operations(device::Device& device, const std::atomic<bool>* stop) {
  operations_.resize(structure_->calls.size());
  if (device.info().kind == DeviceKind::kCuda) compile_ahead(device, stop);
  for (std::size_t i = 0; i < structure_->tasks.size(); ++i) {
    const graph::Task& task = structure_->tasks[i];
    if (task.call == graph::kNone || task.kind != graph::TaskKind::kDevice) continue;
    if (task.control != graph::kNone || operations_[task.call].launch) continue;
    throw_if_set(stop);
    const graph::Call& call = structure_->calls[task.call];
    const bool on_gpu = device.info().kind == DeviceKind::kCuda;
    const Operation::Prepare& prepare = on_gpu ? call.operation->cuda : call.operation->cpu;
    try {
      if (prepare) operations_[task.call] = prepare(call.arguments, device);
      if (!operations_[task.call].launch) {
        throw Error(ErrorCode::kUnsupported,
                    fmt::format("{} does not run on {}", printable(call.operation->name),
                                on_gpu ? "a GPU" : "the CPU device"));
      }
    } catch (...) {
      const Error error = current_error(ErrorCode::kInvalidDag);
      throw Error(error.code(),
                  fmt::format("task {}: {}", quote(structure_->task_name(i)), error.what()));
    }
  }
}

void Form::prepare_bodies(device::Device& device, const std::atomic<bool>* stop) {
  bodies_.resize(structure_->controls.size());
  if (bodies_.empty()) return;
  can_open_bodies_ = plan::check_replay(*structure_, dag_, true).possible;
  for (std::size_t i = 0; i < structure_->tasks.size(); ++i) {
    const graph::Task& task = structure_->tasks[i];
    if (task.control == graph::kNone) continue;
    const graph::Control& control = structure_->controls[task.control];
    std::size_t body_bytes = 0;
    bool has_loop = control.is_loop();
    for (const graph::Nested& nested : control.bodies) {
      try {
        bodies_[task.control].push_back(std::make_shared<Form>(nested.structure, device, stop));
      } catch (const Error& error) {
        throw Error(error.code(),
                    fmt::format("task {}: {}", quote(structure_->task_name(i)), error.what()));
      }
      const Form& body = *bodies_[task.control].back();
      body_bytes = std::max(body_bytes, body.device_bytes());
      host_bytes_ += body.host_bytes();
      has_loop = has_loop || body.has_recordable_loop_;
    }
    operations_[task.call].scratch_bytes = kBodyOffsetBytes + body_bytes;
    if (has_loop && task.traits.replayable && !task.notify) has_recordable_loop_ = true;
  }
}

std::shared_ptr<const Schedule> Form::plan_schedule(Variant variant,
                                                    std::span<const plan::Weight> weights,
                                                    bool traced) {
  auto schedule =
      std::make_shared<Schedule>(make_schedule(variant, *structure_, dag_, weights, traced));
  if (bodies_.empty()) return schedule;
  plan_rounds(*schedule, traced, false);
  // No job can borrow more.
  if (schedule->stream_count > plan::kMaxKernelStreams + plan::kMaxBlockingStreams) {
    plan_rounds(*schedule, traced, true);
  }
  return schedule;
}

// The steps of one stream run in turn, so their bodies share streams.
void Form::plan_rounds(Schedule& schedule, bool traced, bool on_one_stream) {
  const Variant variant =
      on_one_stream ? Variant::kSerial : plan::variant_of(mode_of(schedule.variant));
  schedule.rounds.assign(bodies_.size(), {});
  schedule.stream_count = schedule.plan.streams.rows();
  for (std::size_t stream = 0; stream < schedule.plan.streams.rows(); ++stream) {
    const std::size_t first = schedule.stream_count;
    for (const std::uint32_t step : schedule.plan.streams[stream]) {
      const std::uint32_t control = structure_->tasks[schedule.members[step].front()].control;
      if (control == graph::kNone || schedule.is_replayed(step)) continue;
      Schedule::Rounds& rounds = schedule.rounds[control];
      rounds.first_stream = first;
      for (const auto& body : bodies_[control]) {
        rounds.bodies.push_back(body->schedule(variant, true, traced));
        schedule.stream_count =
            std::max(schedule.stream_count, first + rounds.bodies.back()->stream_count - 1);
      }
    }
  }
}

plan::Segment Form::as_segment(Variant variant) {
  std::unique_lock lock(mutex_);
  const auto weights = weights_;
  lock.unlock();
  if (is_on_cpu_ && is_tiny(*structure_)) variant = Variant::kReplayOneStream;
  return make_body_segment(variant, dag_, *weights);
}

bool Form::prefers_replay() {
  if (!has_recordable_loop_) return false;
  const std::scoped_lock lock(mutex_);
  return replay_.possible;
}

void* Form::lent_block(const Bindings& bindings) const noexcept {
  if (bindings.size() == externals_.size() || has_declared_buffers_) return nullptr;
  auto* start = static_cast<std::byte*>(bindings[externals_.size()]);
  const std::ptrdiff_t size_bytes = static_cast<std::byte*>(bindings.back()) - start;
  return std::cmp_less(size_bytes, device_bytes()) ? nullptr : start;
}

std::shared_ptr<const Schedule> Form::schedule(Variant variant, bool may_plan, bool traced) {
  traced = traced && !bodies_.empty();
  std::unique_lock lock(mutex_);
  const bool can_replay = replay_.possible && (!traced || can_open_bodies_);
  if (!can_replay && mode_of(variant) == Mode::kReplay) variant = Variant::kThreads;
  auto& cached = schedules_[static_cast<std::size_t>(variant) + (traced ? plan::kVariants : 0)];
  if (!cached && may_plan) {
    const auto weights = weights_;
    lock.unlock();
    auto made = plan_schedule(variant, *weights, traced);
    lock.lock();
    if (!cached) cached = std::move(made);
  }
  return cached;
}

std::string Form::replay_note() {
  const std::scoped_lock lock(mutex_);
  return replay_.note;
}

tune::VariantSet Form::pointless_variants() {
  const std::scoped_lock lock(mutex_);
  const bool is_one_line =
      schedules_[static_cast<std::size_t>(Variant::kThreads)]->stream_count == 1;
  tune::VariantSet pointless;
  // The host can take a hundred times as long over a loop's rounds.
  const bool only_replays = replay_.possible && has_recordable_loop_;
  for (const Variant variant : plan::kAllVariants) {
    pointless[static_cast<std::size_t>(variant)] =
        (is_one_line && variant != Variant::kSerial && variant != Variant::kReplay) ||
        (mode_of(variant) == Mode::kReplay ? !replay_.possible : only_replays);
  }
  return pointless;
}

void Form::report_failed_recording(const std::string& note) {
  const std::scoped_lock lock(mutex_);
  if (++failed_recordings_ >= kMaxFailedRecordings) replay_ = {false, note};
}

bool Form::wants_profile() const noexcept {
  return evidence_ != Evidence::kProfile && !has_recordable_loop_ && dag_.path_count() > 1 &&
         dag_.size() <= kMaxProfiledTasks;
}

void Form::report(double elapsed_us, std::span<const float> task_times_us) {
  known_short_ = elapsed_us < kShortRunUs;
  const bool is_long = elapsed_us > graph::kMaxRecordedUs;
  const bool profiled = !task_times_us.empty();
  if (!profiled && !is_long) return;
  const std::scoped_lock lock(mutex_);
  if (!profiled && evidence_ != Evidence::kGuess) return;
  evidence_ = profiled ? Evidence::kProfile : Evidence::kWholeRun;
  auto weights = std::make_shared<std::vector<plan::Weight>>(*weights_);
  const auto average_us = static_cast<float>(elapsed_us / std::max(dag_.size(), 1U));
  for (std::size_t task = 0; task < weights->size(); ++task) {
    float& cost_us = (*weights)[task].cost_us;
    if (profiled) {
      cost_us = std::max(task_times_us[task], 1.0F);
    } else if (structure_->tasks[task].traits.cost_us == 0) {
      cost_us = std::max(cost_us, average_us);
    }
  }
  weights_ = std::move(weights);
  // A long replay is cut by these weights, so that it can be cancelled.
  for (auto& schedule : schedules_) {
    if (is_long && schedule && mode_of(schedule->variant) == Mode::kReplay) schedule.reset();
  }
}

}  // namespace launcher::program
