#include "exec/compiled.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/alarm.hpp"
#include "graph/edges.hpp"
#include "launcher/text.hpp"

namespace launcher::exec {
namespace {

constexpr int kMaxFailedRecordings = 3;
// Profiling takes an event a task.
constexpr std::size_t kMaxProfiledTasks = 32768;
constexpr double kShortRunUs = 250'000;

// For its schedules, its prepared operations, and the flow graphs of the instances that are kept.
constexpr std::size_t kPlanBytesPerTask = 768;
constexpr std::size_t kPlanBytesPerEdge = 32;

void throw_if_set(const std::atomic<bool>* stop) {
  if (stop != nullptr && *stop) throw Error(ErrorCode::kStopping, "the launcher is ending");
}

void check_bindings(const graph::Structure& structure, const std::vector<BufferId>& externals,
                    const Bindings& bindings) {
  const auto name = [&](BufferId id) { return quote(structure.buffer_name(id)); };
  std::vector<std::pair<std::uintptr_t, BufferId>> starts;
  for (std::size_t i = 0; i < externals.size(); ++i) {
    const graph::Buffer& buffer = structure.buffer(externals[i]);
    const auto address = reinterpret_cast<std::uintptr_t>(bindings[i]);
    if (buffer.size_bytes == 0) continue;
    if (address == 0 || address % size_of(buffer.type.dtype) != 0) {
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("external buffer {} {}", name(externals[i]),
                              address == 0 ? "has no address; bind memory to it for the run"
                                           : "has an address that is not aligned for its type"));
    }
    starts.emplace_back(address, externals[i]);
  }
  std::ranges::sort(starts);
  // The buffers so far that reach furthest: of all, and of those written.
  std::pair<std::uintptr_t, BufferId> any;
  std::pair<std::uintptr_t, BufferId> written;
  for (const auto& [start, id] : starts) {
    const graph::Buffer& buffer = structure.buffer(id);
    if (const auto& rival = buffer.written ? any : written; start < rival.first) {
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("external buffers {} and {} overlap and one is written; wrap the "
                              "memory once, and use Graph::view for its parts",
                              name(rival.second), name(id)));
    }
    any = std::max(any, std::pair(start + buffer.size_bytes, id));
    if (buffer.written) written = std::max(written, std::pair(start + buffer.size_bytes, id));
  }
}

}  // namespace

Compiled::Compiled(std::shared_ptr<const graph::Structure> structure, device::Device& device,
                   const std::atomic<bool>* stop)
    : holder_(std::make_shared<std::shared_ptr<const graph::Structure>>(std::move(structure))),
      structure_(holder_->get()),
      dag_(graph::infer_edges(*structure_)),
      fused_form_(*structure_),
      replay_(check_replay(*structure_)),
      weights_(std::make_shared<std::vector<plan::Weight>>(plan::guess_weights(*structure_))) {
  has_alarm_ = graph::has_alarm(*structure_);
  host_bytes_ = graph::host_bytes(*structure_) + (kPlanBytesPerTask * dag_.size()) +
                (kPlanBytesPerEdge * dag_.edges().entries());
  prepare_operations(device, stop);
  std::vector<std::size_t> scratch_bytes(operations_.size());
  std::ranges::transform(operations_, scratch_bytes.begin(), &PreparedOp::scratch_bytes);
  memory_ = plan::plan_memory(*structure_, dag_, scratch_bytes);
  throw_if_set(stop);
  for (const graph::Buffer& buffer : structure_->buffers) {
    if (buffer.storage == graph::Storage::kExternal) externals_.push_back(buffer.root);
    if (buffer.storage != graph::Storage::kDeclared) continue;
    has_declared_buffers_ = true;
    if (buffer.written) rewritten_.push_back(buffer.root);
  }
  schedules_[static_cast<std::size_t>(Variant::kThreads)] =
      std::make_shared<Schedule>(make_schedule(Variant::kThreads, *structure_, dag_, *weights_));
  rule_out_twins();
}

void Compiled::prepare_operations(device::Device& device, const std::atomic<bool>* stop) {
  operations_.resize(structure_->calls.size());
  for (std::size_t i = 0; i < structure_->tasks.size(); ++i) {
    const graph::Task& task = structure_->tasks[i];
    if (task.call == graph::kNone || task.kind != graph::TaskKind::kDevice) continue;
    if (operations_[task.call].launch) continue;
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

std::size_t Compiled::host_bytes() const {
  const std::shared_ptr<Compiled> twin = fused_form_.twin();
  return host_bytes_ + (twin ? twin->host_bytes_ : 0);
}

void Compiled::rule_out_twins() {
  const plan::Plan& plan = schedules_[static_cast<std::size_t>(Variant::kThreads)]->plan;
  if (plan.streams.rows() == 1) {
    for (const Variant twin : {Variant::kReplayOneStream, Variant::kThreads, Variant::kReplayPlaced,
                               Variant::kThreadsPlaced}) {
      tuner_.rule_out(twin);
    }
  }
  if (!replay_.possible) rule_out_replay();
}

void Compiled::rule_out_replay() {
  replay_.possible = false;
  for (std::size_t i = 0; i < kVariants; ++i) {
    if (mode_of(static_cast<Variant>(i)) == Mode::kReplay) tuner_.rule_out(static_cast<Variant>(i));
  }
}

bool Compiled::admit(const Bindings& bindings) {
  if (bindings.empty()) return true;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(recent_bindings_, bindings);
  if (found != recent_bindings_.end()) {
    std::rotate(recent_bindings_.begin(), found, std::next(found));
    return true;
  }
  check_bindings(*structure_, externals_, bindings);
  recent_bindings_.push_front(bindings);
  if (recent_bindings_.size() > kMaxBindings) recent_bindings_.pop_back();
  return false;
}

Approach Compiled::choose(Mode mode, bool known_bindings, bool may_plan) {
  std::unique_lock lock(mutex_);
  Approach approach;
  Variant variant = variant_of(mode);
  if (mode == Mode::kAuto) {
    const Tuner::Choice choice = tuner_.next(known_bindings);
    variant = choice.variant;
    approach.settled = choice.settled;
    approach.is_trial = !choice.settled;
    approach.profile = variant == Variant::kSerial && approach.is_trial &&
                       evidence_ != Evidence::kProfile && dag_.path_count() > 1 &&
                       dag_.size() <= kMaxProfiledTasks;
  } else if (mode == Mode::kReplay) {
    approach.note = replay_.note;
    if (!replay_.possible) variant = Variant::kThreads;
  }
  auto& cached = schedules_[static_cast<std::size_t>(variant)];
  if (!cached && may_plan) {
    const auto weights = weights_;
    lock.unlock();
    auto made = std::make_shared<Schedule>(make_schedule(variant, *structure_, dag_, *weights));
    lock.lock();
    if (!cached) cached = std::move(made);
  }
  approach.schedule = cached;
  return approach;
}

void Compiled::report(const Approach& approach, double elapsed_us,
                      std::span<const float> task_times_us) {
  known_short_ = elapsed_us < kShortRunUs;
  const bool is_long = elapsed_us > plan::kMaxSegmentUs;
  if (!approach.is_trial && !is_long) return;
  const std::scoped_lock lock(mutex_);
  if (approach.is_trial) tuner_.report(approach.schedule->variant, elapsed_us);

  const bool profiled = !task_times_us.empty();
  if (!profiled && (!is_long || evidence_ != Evidence::kGuess)) return;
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

std::optional<double> Compiled::settled_us(bool known_bindings) {
  const std::scoped_lock lock(mutex_);
  const Tuner::Choice choice = tuner_.next(known_bindings);
  return choice.settled ? std::optional(tuner_.score(choice.variant)) : std::nullopt;
}

std::vector<Trial> Compiled::trials() {
  const std::shared_ptr<Compiled> twin = fused_form_.twin();
  std::vector<Trial> all;
  for (Compiled* form : {this, twin.get()}) {
    if (form == nullptr) continue;
    const std::scoped_lock lock(form->mutex_);
    for (Trial& trial : form->tuner_.trials()) {
      trial.fused = form != this;
      trial.chosen = trial.chosen && trial.fused == fused_form_.keeps_fused();
      all.push_back(std::move(trial));
    }
  }
  return all;
}

void Compiled::report_failed_recording(const std::string& note) {
  const std::scoped_lock lock(mutex_);
  if (++failed_recordings_ < kMaxFailedRecordings) return;
  replay_.note = note;
  rule_out_replay();
}

const std::shared_ptr<const Loaded>& Loaded::fused() const {
  std::call_once(fused_once, [this] {
    fused_twin =
        std::make_shared<const Loaded>(compiled->fused_form().twin(), contents, name, owner);
  });
  return fused_twin;
}

}  // namespace launcher::exec
