#include "torch/record/recorder.hpp"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>
#include <unordered_map>

#include "torch/operators/kernel_watch.hpp"
#include "torch/operators/survey.hpp"

namespace launcher::pytorch {
namespace {

// What calls of a kind need of cuBLAS. Finding out waits for the device.
class BlasUses {
 public:
  static BlasUses& get() {
    static BlasUses& uses = *new BlasUses;  // The lane may outlive the statics.
    return uses;
  }

  std::optional<gpu::BlasUse> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = uses_.find(key);
    return found == uses_.end() ? std::nullopt : std::optional(found->second);
  }
  void add(const Key& key, gpu::BlasUse use) {
    constexpr std::size_t kMost = 16384;
    const std::scoped_lock lock(mutex_);
    if (uses_.size() == kMost) uses_.clear();
    uses_.emplace(key, use);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<Key, gpu::BlasUse, Key::Hash> uses_;  // Under mutex_.
};

bool is_number(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }

}  // namespace

std::string reason_for_reading(const Traits& traits) {
  if (traits.name == "item" || traits.handle.hasTag(at::Tag::data_dependent_output)) {
    return std::string(kReadsValues);
  }
  return "calls " + traits.full_name() + ", in which the host looks at values";
}

Recorder::Recorder() { settings_.mix(kernel_settings()); }

void Recorder::refuse(std::string reason) {
  if (!refusal) refusal = std::move(reason);
}

void Recorder::capture_input(std::size_t slot, const at::Tensor& tensor) {
  Region& region = regions[slot];
  for (Step& step : steps) {
    for (auto& [position, view] : step.views) {
      if (view.slot == slot) view.layout.offset += region.start_bytes / view.layout.element_bytes();
    }
  }
  region.input.reset();
  region.start_bytes = 0;
  region.size_bytes = static_cast<std::int64_t>(region.storage_bytes);
  region.fixed_address = region.storage_address;
  region.kept = tensor.storage();
}

template <typename Work>
bool Recorder::attempt(const Work& work) {
  try {
    if (!refusal) work();
  } catch (const Refusal& refused) {
    refuse(refused.what());
  }
  return !refusal;
}

void Recorder::run(const Traits& traits, Stack& stack, c10::function_ref<void()> kernel) {
  const WithKeys none;
  const Values arguments = top_of(stack, traits.formals.size());
  const Kind kind = traits.kind_for(arguments);
  if (kind == Kind::kBarrier) refuse(reason_for_reading(traits));
  if (kind == Kind::kConstant) attempt([&] { add_constant(arguments.front().toTensor()); });
  if (refusal || kind == Kind::kConstant || kind == Kind::kResize) {
    kernel();
    return;
  }
  if (traits.name.starts_with("index_put") || traits.name.starts_with("_index_put_impl")) {
    move_number_to_gpu(arguments);
  }
  const Survey survey(traits, arguments, settings_);
  std::optional<c10::DeviceIndex> gpu = gpu::is_built() ? survey.gpu : std::nullopt;
  if (gpu && *gpu < 0) gpu = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice().index();
  Step step;
  if (!attempt([&] { step = begin(traits, arguments, gpu); })) {
    kernel();
    return;
  }
  step.may_fail = !gpu && survey.may_fail;
  const bool splits_bias = gpu && traits.name == "convolution" && gpu::adds_bias_apart(arguments);
  gpu::Observation seen;
  try {
    const KernelWatch watch(gpu.has_value());
    if (gpu) {
      seen = observe(step, survey.key, *gpu, stack, kernel);
    } else {
      kernel();
    }
    // What a copy brings to the host is a tensor like any other.
    if (traits.name == "_to_copy" ? watch.has_warned() : watch.needs_host()) {
      refuse("calls " + traits.full_name() + ", in which the host looks at values or warns");
    }
    if (watch.stages_on_host() || traits.resists_capture) step.kind = StepKind::kMixed;
  } catch (...) {  // If the function catches it, its path has depended on values.
    refuse("meets an error in " + traits.full_name());
    throw;
  }
  attempt([&] {
    end(std::move(step), top_of(stack, traits.return_count), seen);
    if (splits_bias) steps.push_back(split_bias(steps.back()));
  });
}

// `y[index] = 0.0` would upload its number on every call.
void Recorder::move_number_to_gpu(Values arguments) {
  const at::Tensor& target = arguments[0].toTensor();
  const at::Tensor& number = arguments[2].toTensor();
  if (!is_plain(target) || !target.is_cuda() || !is_plain(number) || !is_number(number)) return;
  const auto slot = regions.find(number);
  if (slot && !regions[*slot].literal.defined()) return;
  const at::Tensor moved = number.to(target.device());
  regions.add_captured(moved);
  arguments[2] = moved;
}

// What torch.tensor() made. Each call starts from a copy of what it holds now.
void Recorder::add_constant(const at::Tensor& tensor) {
  if (!is_plain(tensor) || !tensor.storage().resizable()) {
    throw Refusal("makes a tensor over the memory of another library");
  }
  if (regions.find(tensor)) return;
  const at::Tensor snapshot = tensor.clone();
  regions.add_captured(snapshot);
  Region& region = regions[regions.add(tensor)];
  region.has_contents = true;
  if (is_number(tensor)) region.literal = snapshot;
  steps.push_back(copy_step(regions.view(tensor), regions.view(snapshot)));
  steps.back().origin = origin;
}

Step Recorder::begin(const Traits& traits, Values arguments, std::optional<c10::DeviceIndex> gpu) {
  Step step{.op = &traits,
            .arguments = {arguments.begin(), arguments.end()},
            .state = KernelState::current(),
            .draws_on_host = traits.is_random && !gpu && !traits.is_attention,
            .origin = origin};
  own_lists(step.arguments);
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position position) {
    const bool is_written = traits.writes(arguments, position);
    if (!is_written && is_plain(tensor) && is_number(tensor)) {
      // One that no operator made, and that is no variable, was made from a number.
      const auto slot = regions.find(tensor);
      if (!slot) return;
      const at::Tensor& literal = regions[*slot].literal;
      if (literal.defined() && literal.scalar_type() == tensor.scalar_type()) {
        put(step.arguments, position, literal);
        return;
      }
    }
    const std::size_t slot =
        step.views.emplace_back(Operand{position, regions.view(tensor)}).view.slot;
    if (regions[slot].device != tensor.device() && !traits.is_attention)
      throw Refusal("uses attention's seeds");
    put(step.arguments, position, {});
    insert(step.operands, slot);
    if (!traits.only_reads_shape) insert(step.reads, slot);
    if (is_written) insert(step.writes, slot);
  });
  const auto& formals = traits.handle.schema().arguments();
  for (std::size_t i = 0; i < formals.size(); ++i) {
    c10::IValue& value = step.arguments[i];
    if (value.isGenerator()) throw Refusal("draws from a generator of its own");
    if (!value.isBool()) continue;
    // A task's copy to the host must be complete when it returns.
    if (formals[i].name() == "non_blocking") value = false;
    if (formals[i].name() == "pin_memory" && value.toBool())
      throw Refusal("allocates pinned memory");
  }
  return step;
}

gpu::Observation Recorder::observe(Step& step, const Key& key, c10::DeviceIndex gpu, Stack& stack,
                                   c10::function_ref<void()> kernel) {
  const Traits& traits = *step.op;
  if (at::globalContext().benchmarkCuDNN() && step.writes.empty() &&
      traits.name.find("convolution") != std::string::npos) {
    // The first call tries out algorithms, with memory that later ones do not need.
    const Stack arguments = stack;
    kernel();
    stack = arguments;
  }
  const bool is_simple =
      traits.kind == Kind::kAllocation || traits.handle.hasTag(at::Tag::pointwise);
  const auto blas = is_simple ? gpu::BlasUse::kNone : BlasUses::get().find(key);
  const bool may_draw = traits.is_random || traits.is_foreign;
  const std::uint64_t before = may_draw ? gpu::reserve_draws(gpu, 0).offset : 0;
  gpu::Observation seen = gpu::observe(gpu, blas, traits.is_product, kernel);
  if (!blas) BlasUses::get().add(key, seen.blas);
  step.blas = seen.blas;
  if (const auto drawn = may_draw ? gpu::reserve_draws(gpu, 0).offset - before : 0) {
    step.random_offset = std::exchange(random_total, random_total + drawn);
  }
  return seen;
}

void Recorder::end(Step step, Values results, const gpu::Observation& seen) {
  const std::size_t first_new = regions.all.size();
  std::size_t position = 0;
  for_each_tensor(results, [&](const at::Tensor& tensor, Position /*position*/) {
    if (is_plain(tensor) && !regions.known(storage_of(tensor))) regions.add(tensor);
    View view = regions.view(tensor);
    if (view.slot >= first_new) step.products.push_back({position, std::move(view)});
    ++position;
  });
  if (step.op->kind == Kind::kAllocation) return;
  if (step.products.empty() && step.writes.empty() && !results.empty()) {
    if (position != 0) return;  // A view: later steps name its storage themselves.
    throw Refusal(reason_for_reading(*step.op));
  }

  Slots reads;
  for (const std::size_t slot : step.reads) {
    if (!contains(step.writes, slot)) require_contents(slot);
    if (regions[slot].has_contents) reads.push_back(slot);
  }
  step.reads = std::move(reads);
  for (const std::size_t slot : step.writes) regions[slot].is_written = true;
  for (const Product& product : step.products) {
    insert(step.writes, product.view.slot);
    insert(step.operands, product.view.slot);
  }
  for (const std::size_t slot : step.writes) {
    regions[slot].has_contents = true;
    regions[slot].literal.reset();
  }
  match_allocations(step, regions, seen);
  steps.push_back(std::move(step));
}

void Recorder::require_contents(std::size_t slot) const {
  if (!regions[slot].has_contents && regions[slot].size_bytes != 0) {
    throw Refusal("uses a tensor that no operator has written");
  }
}

}  // namespace launcher::pytorch
