#include "torch/intercept/session.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <unordered_map>

#include "torch/compat/gpu.hpp"
#include "torch/intercept/bystanders.hpp"
#include "torch/intercept/pattern.hpp"
#include "torch/intercept/stretches.hpp"
#include "torch/operators/exposure.hpp"
#include "torch/operators/survey.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::size_t kMaxOutcomes = std::size_t{1} << 15U;
constexpr std::size_t kOperatorsASample = 13;
// A function's live calls are judged in rounds of this many, and the first round not at all.
constexpr int kReportsARound = 8;
constexpr int kLongestRestCalls = 4096;
// The least that an operator costs in eager, with its Python.
constexpr std::chrono::microseconds kEagerOperatorCost{4};
// What a live call costs beyond its operators.
constexpr std::chrono::microseconds kCallCost{8};

thread_local Session* running = nullptr;

// Whether a kernel's checks and results depend on more than the layouts: on where memory is.
bool depends_on_addresses(const Traits& traits, Values arguments) {
  bool depends = false;
  c10::SmallVector<const at::Tensor*, 2> written;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position position) {
    depends |= is_exposed(tensor.storage());
    if (position.item < 0 && traits.formals[position.value].is_written) written.push_back(&tensor);
  });
  for (const at::Tensor* target : written) {
    for_each_tensor(arguments, [&](const at::Tensor& other, Position /*position*/) {
      if (&other == target || storage_of(other) != storage_of(*target)) return;
      const auto [start, end] = Layout::of(*target).extent();
      const auto [other_start, other_end] = Layout::of(other).extent();
      depends |= start < other_end && other_start < end;
    });
  }
  return depends;
}

// Attention leaves its seeds on the host, so even there a tensor may have no memory yet.
bool is_ready_on_host(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.is_cpu() &&
         (tensor.storage().nbytes() == 0 || tensor.storage().data() != nullptr);
}

// cuDNN searches once on each thread, and may not come to the same choice.
bool searches(const Traits& traits) {
  return at::globalContext().benchmarkCuDNN() && traits.name.find("conv") != std::string::npos;
}

bool suits_a_stretch(const Traits& traits, const Outcome& outcome, Values arguments) {
  // During a capture, attention's backward pass takes its seeds on the host to be on the GPU.
  bool has_host_seeds = false;
  if (traits.is_attention) {
    for_each_tensor(arguments, [&](const at::Tensor& tensor, Position /*position*/) {
      has_host_seeds |= tensor.is_cpu() && tensor.dim() == 0;
    });
  }
  // An optimizer's numbers are new on each step.
  return outcome.can_be_captured && !has_host_seeds && !traits.name.starts_with("_foreach") &&
         !traits.name.starts_with("_fused_") && !traits.name.starts_with("launcher::");
}

}  // namespace

Habits::Habits(Mode mode, Fusion fusion, bool may_give_up)
    : may_fuse(fusion != Fusion::kOff),
      stretches(mode == Mode::kAuto || mode == Mode::kReplay
                    ? std::make_unique<Stretches>(mode == Mode::kReplay, fusion)
                    : nullptr),
      may_give_up_(may_give_up) {}

Habits::~Habits() = default;

bool Habits::is_worth_a_call() {
  if (rest_calls_ == 0) return true;
  --rest_calls_;
  return false;
}

void Habits::report(Clock::duration gain) {
  if (!may_give_up_ || ++reports_ <= kReportsARound) return;
  gain_ += gain;
  losses_ += gain.count() < 0 ? 1 : 0;
  if (reports_ < 2 * kReportsARound) return;
  // One slow call, such as one that loads kernels, decides nothing.
  if (gain_.count() < 0 && losses_ > kReportsARound / 2) {
    rest_calls_ = next_rest_calls_;
    next_rest_calls_ = std::min(4 * next_rest_calls_, kLongestRestCalls);
  } else {
    next_rest_calls_ = kFirstRestCalls;
  }
  reports_ = kReportsARound;
  losses_ = 0;
  gain_ = {};
}

// The layouts that operators have given. It belongs to the caller that has the lane.
struct Session::Memory {
  static Memory& get() {
    static Memory& memory = *new Memory;  // The worker may outlive the statics.
    return memory;
  }

  std::unordered_map<Key, Outcome, Key::Hash> outcomes;
  std::unordered_map<Key, Rule, Key::Hash> rules;
};

Session* Session::current() noexcept { return running; }

bool Session::is_possible() {
  return (running == nullptr || !running->is_paused()) && !Lane::get().is_forked() &&
         !is_being_inspected() && !gpu::is_caller_capturing();
}

Session::Session(Habits& habits) : habits_(habits), has_lane_(Lane::get().try_take()) {
  running = this;
  if (!has_lane_) return;
  had_hooks_ = hold_back_bystanders();
  Lane::get().take_times();
}

Session::~Session() {
  try {
    if (has_lane_) Lane::get().flush();
  } catch (...) {  // NOLINT(bugprone-empty-catch): another error is on its way.
  }
  leave_lane();
  // Autograd undoes what stop() does to the thread's state during a backward pass.
  if (had_hooks_) restore_hooks(*had_hooks_);
  running = nullptr;
}

void Session::leave_lane() noexcept {
  if (!std::exchange(has_lane_, false)) return;
  release_bystanders();
  restore_hooks(*had_hooks_);
  Lane::get().give_back();
}

void Session::finish(bool is_typical) {
  if (!has_lane_) return;
  Lane::get().flush();
  const auto [busy, waited] = Lane::get().take_times();
  tally_.launching = busy;
  tally_.waiting = waited;
  // Of the worker's time, a sixth is for rebuilding tensors, which eager does not do. On some hosts
  // as much again is lost to sharing them between two cores, and a doubtful call should be eager.
  Clock::duration eager = (busy * 2 / 3) + (kEagerOperatorCost * tally_.in_parts);
  if (Stretches* stretches = habits_.stretches.get()) {
    eager += stretches->take_savings();
    tally_.in_stretches = std::exchange(stretches->replayed_operators, 0);
  }
  if (is_typical) habits_.report(eager - waited - (sampled_ * kOperatorsASample) - kCallCost);
}

Listener* Session::record_into(Listener* listener) {
  if (listener != nullptr && has_lane_) Lane::get().flush();
  exchange_keys(listener != nullptr ? kOurKeys : kLiveKeys);
  return std::exchange(listener_, listener);
}

Listener* Session::listener() const noexcept {
  return listener_ != nullptr && !listener_->is_refused() && !is_paused() ? listener_ : nullptr;
}

void Session::set_aside(c10::function_ref<void()> work) {
  const auto restore = c10::make_scope_exit(
      [&, listener = std::exchange(listener_, nullptr)] { listener_ = listener; });
  const Pause pause("work beside a recording");
  work();
}

void Session::barrier(std::string_view cause) {
  if (!has_lane_) return;
  ++tally_.barriers[cause];
  Lane::get().flush();
}

void Session::stop() {
  if (has_lane_) Lane::get().flush();
  leave_lane();
}

bool Session::is_beside(std::span<const c10::IValue> arguments) const {
  bool is_beside = habits_.uses_gpu;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position /*position*/) {
    is_beside = is_beside && is_ready_on_host(tensor);
  });
  return is_beside;
}

bool Session::is_beside_all(const Tensors& tensors) const {
  return habits_.uses_gpu && std::ranges::all_of(tensors, is_ready_on_host);
}

void Session::intercept(const Traits& traits, Stack& stack, c10::function_ref<void()> kernel) {
  ++operator_count_;
  if (Listener* recorder = listener()) {
    recorder->on_kernel(traits, stack, kernel);
  } else if (!has_lane_ || is_paused() || traits.kind == Kind::kConstant ||
             Lane::get().is_forked()) {
    const WithKeys none;
    kernel();
  } else {
    answer(traits, stack, kernel);
  }
}

bool Session::is_at_home(std::optional<c10::DeviceIndex> gpu) {
  Lane& lane = Lane::get();
  if (gpu && !habits_.uses_gpu) {
    lane.flush();
    habits_.uses_gpu = true;
    is_lane_ready_ = false;
  }
  if (gpu) {
    if (!gpu::is_started()) return false;
    const c10::Stream stream = gpu::callers_stream(*gpu);
    // C++ code that switches streams also records events, which would miss what is queued.
    if (home_ && *home_ != stream) return false;
    home_ = stream;
  }
  if (!std::exchange(is_lane_ready_, true)) {
    lane.set_surroundings({home_, habits_.stretches.get(), at::get_num_threads()});
  }
  return true;
}

const Outcome* Session::recall(const Traits& traits, Stack& stack, const Survey& survey,
                               const Key& settings, c10::function_ref<void()> kernel) {
  Memory& memory = Memory::get();
  if (const auto found = memory.outcomes.find(survey.key); found != memory.outcomes.end()) {
    return &found->second;
  }
  if (memory.outcomes.size() == kMaxOutcomes) {
    Lane::get().flush();
    memory.outcomes.clear();
    if (memory.rules.size() > kMaxOutcomes / 2) memory.rules.clear();
  }
  std::optional<Pattern> pattern;
  if (traits.is_size_blind) pattern.emplace(traits, top_of(stack, traits.formals.size()), settings);
  const auto rule = pattern ? memory.rules.find(pattern->key()) : memory.rules.end();
  if (rule != memory.rules.end()) {
    return &memory.outcomes.emplace(survey.key, pattern->apply(rule->second)).first->second;
  }
  ++tally_.first_sights;
  Lane::get().flush();
  Outcome seen = Outcome::observe(traits, stack, survey.gpu.has_value(), kernel);
  if (auto learnt = pattern ? pattern->generalize(seen) : std::nullopt) {
    memory.rules.emplace(pattern->key(), std::move(*learnt));
  }
  memory.outcomes.emplace(survey.key, std::move(seen));
  is_lane_ready_ = false;  // It may have made a cuBLAS workspace for the worker to share.
  return nullptr;
}

void Session::answer(const Traits& traits, Stack& stack, c10::function_ref<void()> kernel) {
  const bool is_sampled = ++intercepted_ % kOperatorsASample == 0;
  const auto start = is_sampled ? Clock::now() : Clock::time_point();
  if (!std::exchange(is_settled_, true)) {
    settings_ = {};
    settings_.mix(kernel_settings());
    defers_on_cpu_ = !flushes_denormals();
  }
  const Values arguments = top_of(stack, traits.formals.size());
  Key settings = settings_;
  settings.mix(std::int64_t{c10::GradMode::is_enabled() ? 1 : 0});
  const Survey survey(traits, arguments, settings);
  const Kind kind = traits.kind_for(arguments);
  const auto run_at_once = [&] {
    const WithKeys none;
    kernel();
  };
  if (!survey.gpu && !survey.is_odd && is_beside(arguments)) {
    if (is_sampled) sampled_ += Clock::now() - start;
    run_at_once();
    return;
  }
  // On the CPU an index is checked by the kernel, which must raise where eager does.
  const bool suits_device = survey.gpu ? !survey.uses_host_memory && !searches(traits)
                                       : !habits_.uses_gpu && defers_on_cpu_ && !survey.may_fail;
  const bool may_wait = (kind == Kind::kKernel || kind == Kind::kAllocation) && !survey.is_odd &&
                        is_at_home(survey.gpu) && suits_device && !is_being_inspected() &&
                        !depends_on_addresses(traits, arguments);
  if (!may_wait) {
    tally_.odd += survey.is_odd ? 1 : 0;
    barrier(traits.name);
    run_at_once();
    return;
  }

  const Outcome* outcome = recall(traits, stack, survey, settings, kernel);
  if (outcome == nullptr) return;
  if (!outcome->can_wait) {
    barrier(traits.name);
    run_at_once();
    return;
  }
  const bool may_be_in_stretch = suits_a_stretch(traits, *outcome, arguments);
  Deferred& call = Lane::get().next();
  call.key = survey.key;
  call.take(traits, *outcome, stack, survey.gpu.has_value());
  Lane::get().push(may_be_in_stretch);
  ++tally_.deferred;
  if (is_sampled) sampled_ += std::min<Clock::duration>(Clock::now() - start, 4 * kCallCost);
}

Pause::Pause(std::string_view cause) {
  if (session_ == nullptr || !session_->has_lane_) {
    if (Lane::get().is_taken()) Lane::get().stand_by();
  } else if (!session_->is_paused()) {
    session_->barrier(cause);
  }
  if (session_ == nullptr) return;
  if (Listener* recorder = session_->listener()) recorder->refuse("uses " + std::string(cause));
  ++session_->pauses_;
}

Pause::~Pause() {
  if (session_ == nullptr) return;
  --session_->pauses_;
  session_->is_settled_ = false;
  session_->is_lane_ready_ = false;
  session_->home_.reset();
}

}  // namespace launcher::pytorch
