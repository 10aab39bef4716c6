#include "torch/lower/lowering.hpp"

#include <ATen/Context.h>

#include <algorithm>

#include "torch/lower/meaning.hpp"
#include "torch/lower/operator.hpp"
#include "torch/lower/workspaces.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::size_t kMaxWorkspacesOfMany = 3;

TensorType bytes(std::int64_t size_bytes) { return {{size_bytes}, DType::kUInt8}; }

struct Workspace {
  BufferId buffer;
  std::size_t size_bytes;
  std::optional<BufferId> classic;
};

// A failed capture does not fail the call: the launcher goes on without replay.
bool is_failure_final(Stream stream) noexcept {
  try {
    return !gpu::is_capturing(stream);
  } catch (...) {  // The device is lost.
    return true;
  }
}

// Runs one step, wherever its memory is in that run.
class StepTask {
 public:
  /// `index` is that of the trace's step which it is, or stands for.
  StepTask(std::shared_ptr<const Script> script, const Step& step, std::size_t index)
      : script_(std::move(script)), step_(&step), index_(index) {}

  /// The slots that the step uses, in order of their numbers.
  using Places = c10::SmallVector<std::pair<std::size_t, Place>, 6>;

  [[nodiscard]] Places places(const TaskContext& context) const {
    Places found;
    for (const std::size_t slot : step_->operands) {
      found.emplace_back(slot, locate(slot, context.addresses));
    }
    return found;
  }

  void run_on_host(const Places& places) const {
    noting_failure(std::nullopt, [&] {
      call([&](std::size_t slot) {
        return std::ranges::lower_bound(places, slot, {}, &Places::value_type::first)->second;
      });
    });
  }

  void launch_on_gpu(const TaskContext& context) const {
    c10::SmallVector<gpu::Target, 4> targets;
    for (const Product& product : step_->products) {
      const Place place = locate(product.view.slot, context.addresses);
      if (place.device.is_cpu()) continue;
      targets.push_back(
          {place.address, static_cast<std::size_t>(place.size_bytes), product.ordinal});
    }
    const gpu::RandomPosition random{script_->call->draws, step_->random_offset.value_or(0),
                                     script_->draws_on_device};
    gpu::Environment environment{.device = script_->device.index(),
                                 .stream = context.stream,
                                 .targets = {targets.data(), targets.size()},
                                 .random = step_->random_offset ? &random : nullptr};
    if (scratch) {
      environment.scratch = {context.data<std::byte>(*scratch),
                             static_cast<std::size_t>(step_->scratch_bytes)};
    }
    if (workspace) {
      environment.blas_workspace = {context.data<std::byte>(workspace->buffer),
                                    workspace->size_bytes};
      if (workspace->classic)
        environment.classic_workspace = context.data<std::byte>(*workspace->classic);
    }
    noting_failure(context.stream, [&] {
      gpu::run_in(environment,
                  [&] { call([&](std::size_t slot) { return locate(slot, context.addresses); }); });
    });
  }

  std::optional<BufferId> scratch;
  std::optional<Workspace> workspace;

 private:
  [[nodiscard]] Place locate(std::size_t index, std::span<void* const> addresses) const {
    const Slot& slot = script_->trace.slots[index];
    return {static_cast<std::byte*>(addresses[slot.block]) + slot.offset_bytes, slot.size_bytes,
            script_->device_of(script_->trace.blocks[slot.block])};
  }

  void call(c10::function_ref<Place(std::size_t)> place_of) const {
    script_->copies[index_].store(call_operator(*step_, place_of), std::memory_order_relaxed);
    if (step_->draws_on_host) ++script_->call->host_draws;
  }

  template <typename Work>
  void noting_failure(std::optional<Stream> stream, const Work& work) const {
    try {
      try {
        work();
      } catch (const Error& error) {
        throw Error(error.code(), step_->op->full_name() + ": " + error.what());
      }
    } catch (...) {
      if (!stream || is_failure_final(*stream)) script_->call->fail(std::current_exception());
      throw;
    }
  }

  std::shared_ptr<const Script> script_;
  const Step* step_;
  std::size_t index_;
};

std::vector<WorkspaceUse> workspace_uses(const Trace& trace,
                                         c10::function_ref<bool(const Step&)> needs_one) {
  std::vector<WorkspaceUse> uses;
  std::vector<std::optional<std::size_t>> writers(trace.slots.size());
  for (const Step& step : trace.steps) {
    WorkspaceUse use{.needs_one = needs_one(step)};
    for (const std::size_t slot : step.reads) {
      if (const auto& writer = writers[slot]) use.parents.push_back(*writer);
    }
    for (const std::size_t slot : step.writes) writers[slot] = uses.size();
    uses.push_back(std::move(use));
  }
  return uses;
}

// For each step, the bytes of temporaries that it is the first to use, and the last.
std::vector<std::pair<std::size_t, std::size_t>> lifetimes(const Trace& trace) {
  std::vector<std::pair<std::size_t, std::size_t>> changes(trace.steps.size());
  std::vector<std::optional<std::size_t>> last_use(trace.blocks.size());
  for (std::size_t i = 0; i < trace.steps.size(); ++i) {
    changes[i].first = changes[i].second = static_cast<std::size_t>(trace.steps[i].scratch_bytes);
    for (const std::size_t slot : trace.steps[i].operands) {
      const std::size_t block = trace.slots[slot].block;
      if (trace.blocks[block].source != Source::kTemporary) continue;
      if (!std::exchange(last_use[block], i)) changes[i].first += trace.blocks[block].size_bytes;
    }
  }
  for (std::size_t block = 0; block < last_use.size(); ++block) {
    if (last_use[block]) changes[*last_use[block]].second += trace.blocks[block].size_bytes;
  }
  return changes;
}

class Lowering {
 public:
  Lowering(const std::shared_ptr<const Script>& script, Mode mode)
      : script_(script), trace_(script->trace), mode_(mode) {}

  Lowered build(std::optional<std::size_t> fence_bytes) && {
    if (fence_bytes) place_fences(*fence_bytes);
    for (const Block& block : trace_.blocks) add_block(block);
    for (const Slot& slot : trace_.slots) {
      const auto block = static_cast<BufferId>(slot.block);
      const bool whole = slot.size_bytes == trace_.blocks[slot.block].size_bytes;
      slots_.push_back(whole ? block
                             : graph_.view(block, slot.offset_bytes, bytes(slot.size_bytes)));
    }
    add_workspaces(gpu::BlasUse::kSmall);
    add_workspaces(gpu::BlasUse::kLarge);
    for (std::size_t i = 0; i < trace_.steps.size(); ++i) add_step(i);
    graph_.set_hooks({.lends_thread = [script = script_] { return script->call->lends_thread; },
                      .on_abort =
                          [script = script_](const Error& error) {
                            script->call->fail(std::make_exception_ptr(error));
                          },
                      .has_siblings = script_->sharing == Sharing::kOfMany});
    return {std::move(graph_), std::move(scratch_), workspace_bytes_, classic_};
  }

 private:
  void place_fences(std::size_t fence_bytes) {
    std::size_t freed_bytes = 0;
    const auto changes = lifetimes(trace_);
    for (std::size_t i = 0; i < changes.size(); ++i) {
      is_fence_[i] = freed_bytes >= fence_bytes;
      freed_bytes = (is_fence_[i] ? 0 : freed_bytes) + changes[i].second;
    }
  }

  std::vector<TaskId> fenced_after() {
    const auto task = static_cast<std::uint32_t>(graph_.task_count());
    std::vector<TaskId> earlier;
    if (is_fence_[task]) {
      for (std::uint32_t i = last_fence_.value_or(0); i < task; ++i) earlier.push_back(TaskId{i});
      last_fence_ = task;
    } else if (last_fence_) {
      earlier.push_back(TaskId{*last_fence_});
    }
    return earlier;
  }

  void add_block(const Block& block) {
    Contents contents = External{};
    if (block.source == Source::kTemporary) contents = Temporary{};
    if (block.source == Source::kCaptured) {
      contents = External{reinterpret_cast<void*>(block.start)};  // NOLINT(*-no-int-to-ptr)
    }
    graph_.add_buffer({.type = bytes(block.size_bytes),
                       .contents = std::move(contents),
                       .memory = block.on_host ? Memory::kHost : Memory::kDevice});
  }

  BufferId add_scratch(std::int64_t size_bytes, Contents contents = Temporary{}) {
    return scratch_.emplace_back(
        graph_.add_buffer({.type = bytes(size_bytes), .contents = std::move(contents)}));
  }

  // Each size has a pool of its own, or every workspace would be large. The first large one is
  // the caller's.
  void add_workspaces(gpu::BlasUse size) {
    const auto needs_one = [&](const Step& step) { return blas_of(step) == size; };
    if (std::ranges::none_of(trace_.steps, needs_one)) return;
    const bool is_large = size == gpu::BlasUse::kLarge;
    const std::size_t most_of_many = is_large ? 1 : kMaxWorkspacesOfMany;
    const std::vector<std::size_t> numbers =
        share_workspaces(workspace_uses(trace_, needs_one),
                         script_->sharing == Sharing::kAlone ? kMaxWorkspaces : most_of_many);
    if (is_large) classic_ = add_scratch(gpu::classic_workspace_bytes(), External{});
    std::vector<Workspace> pool;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (!needs_one(trace_.steps[i])) continue;
      if (numbers[i] == pool.size()) {
        const std::optional<BufferId> classic = pool.empty() ? classic_ : std::nullopt;
        const std::size_t size_bytes =
            gpu::blas_workspace_bytes(classic ? gpu::BlasUse::kSmall : size);
        workspace_bytes_ += size_bytes;
        pool.push_back({add_scratch(static_cast<std::int64_t>(size_bytes)), size_bytes, classic});
      }
      workspaces_[i] = pool[numbers[i]];
    }
  }

  [[nodiscard]] gpu::BlasUse blas_of(const Step& step) const {
    if (step.blas == gpu::BlasUse::kNone) return step.blas;
    // Only for products of matrices does cuBLAS always have a kernel that needs no workspace.
    const bool is_product =
        step.op->is_product && !step.op->name.ends_with('v') && step.op->name != "dot";
    // Without its workspace cuBLAS may round otherwise. A product with a bias goes to cuBLASLt.
    if (script_->sharing == Sharing::kStretch) {
      const bool has_bias = step.op->name == "addmm" && step.view_at(0)->layout.sizes.size() == 1;
      return has_bias ? step.blas : gpu::BlasUse::kLarge;
    }
    // A small one takes a lock of PyTorch's on each launch, for which the workers would queue.
    return is_product && mode_ != Mode::kThreads ? step.blas : gpu::BlasUse::kLarge;
  }

  BufferId buffer_of(const Extent& extent) {
    const BufferId slot = slots_[extent.slot];
    if (extent.size_bytes == trace_.slots[extent.slot].size_bytes) return slot;
    return graph_.view(slot, extent.offset_bytes, bytes(extent.size_bytes));
  }

  // The bytes of a tensor that has no gaps.
  BufferId extent_of(const View& view) {
    const auto [start, end] = view.layout.extent();
    return graph_.view(slots_[view.slot], start, bytes(end - start));
  }

  void add_step(std::size_t index) {
    const Step& step = trace_.steps[index];
    if (step.kind == StepKind::kUpload || step.kind == StepKind::kDownload) {
      const BufferId from = extent_of(*step.view_at(1));
      const BufferId to = extent_of(*step.view_at(0));
      step.kind == StepKind::kUpload ? graph_.upload(from, to, id_of(step, index))
                                     : graph_.download(from, to, id_of(step, index));
      return;
    }
    auto [spec, function] = describe(step, index);
    spec.after = fenced_after();
    const bool keeps_order = step.draws_on_host || step.op->is_foreign;
    if (keeps_order && last_in_order_) spec.after.push_back(*last_in_order_);
    const TaskId added = step.kind == StepKind::kHost
                             ? graph_.add_host_task(std::move(spec), std::move(function))
                             : graph_.add_task(std::move(spec), std::move(function));
    if (keeps_order) last_in_order_ = added;
    // Steps on the host of a GPU's program have none that the launcher could take.
    if (step.kind != StepKind::kDevice) return;
    for (const Step& other : step.instead) {
      auto [own_spec, own_function] = describe(other, index);
      graph_.add_alternative(step.alternative, std::move(own_spec), std::move(own_function));
    }
  }

  static std::string id_of(const Step& step, std::size_t index) {
    return step.op->full_name() + "#" + std::to_string(index);
  }

  std::pair<TaskSpec, TaskFunction> describe(const Step& step, std::size_t index) {
    TaskSpec spec{
        .id = id_of(step, index),
        .traits = {.replayable = step.kind == StepKind::kDevice &&
                                 (gpu::kCanCaptureDraws || !step.random_offset)},
        .pointwise = step.formula,
        .meaning = may_reorder_sums_ ? meaning_of(step, trace_, script_->device) : Meaning()};
    for (const Extent& read : step.extents) spec.reads.push_back(buffer_of(read));
    for (const std::size_t slot : step.writes) spec.writes.push_back(slots_[slot]);

    const auto task = std::make_shared<StepTask>(script_, step, index);
    if (step.scratch_bytes != 0) {
      task->scratch = spec.writes.emplace_back(add_scratch(step.scratch_bytes));
    }
    if (step.blas != gpu::BlasUse::kNone) task->workspace = workspaces_[index];
    if (const std::optional<Workspace>& workspace = task->workspace) {
      spec.writes.push_back(workspace->buffer);
      if (workspace->classic) spec.writes.push_back(*workspace->classic);
    }
    return {std::move(spec), function_of(step.kind, task)};
  }

  [[nodiscard]] TaskFunction function_of(StepKind kind,
                                         const std::shared_ptr<const StepTask>& task) const {
    if (kind == StepKind::kHost) {
      return [task](const TaskContext& context) { task->run_on_host(task->places(context)); };
    }
    if (script_->device.is_cuda()) {
      return [task](const TaskContext& context) { task->launch_on_gpu(context); };
    }
    // The CPU device runs the work later, when the context is gone.
    return [task](const TaskContext& context) {
      context.stream.enqueue([task, places = task->places(context)] { task->run_on_host(places); });
    };
  }

  std::shared_ptr<const Script> script_;
  const Trace& trace_;
  Mode mode_;
  // Whether a stretch is replayed depends on timing, so its sums must round as PyTorch's do.
  bool may_reorder_sums_ =
      script_->sharing != Sharing::kStretch && !at::globalContext().deterministicAlgorithms();
  Graph graph_;
  std::vector<BufferId> slots_;
  std::vector<std::optional<Workspace>> workspaces_{trace_.steps.size()};  // By step.
  std::vector<BufferId> scratch_;
  std::optional<BufferId> classic_;
  std::size_t workspace_bytes_ = 0;
  std::vector<bool> is_fence_ = std::vector<bool>(trace_.steps.size());
  std::optional<std::uint32_t> last_fence_;
  std::optional<TaskId> last_in_order_;
};

}  // namespace

std::size_t serial_bytes(const Trace& trace) {
  std::size_t held = 0;
  std::size_t most = 0;
  for (const auto& [taken, freed] : lifetimes(trace)) {
    most = std::max(most, held += taken);
    held -= freed;
  }
  return most;
}

Lowered lower(const std::shared_ptr<const Script>& script, Mode mode,
              std::optional<std::size_t> fence_bytes) {
  return Lowering(script, mode).build(fence_bytes);
}

}  // namespace launcher::pytorch
