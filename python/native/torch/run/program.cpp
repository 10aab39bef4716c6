#include "torch/run/program.hpp"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "torch/operators/exposure.hpp"
#include "torch/run/engines.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

// The launcher keeps a replay for this many sets of addresses.
constexpr std::size_t kMaxPooledFrames = 8;
// What running steps side by side may cost in memory, over running them one by one.
constexpr std::size_t kMostGrowth = 2;
constexpr std::size_t kSlackBytes = std::size_t{16} << 20U;

// Python's object for a tensor, once made, counts as a user. It may have attributes or be watched.
bool can_be_reused(const at::Tensor& old, const Layout& layout, const Place& place) {
  if (!old.defined() || old.use_count() != 1 || old.weak_use_count() != 1 || !is_plain(old)) {
    return false;
  }
  const c10::Storage& storage = old.storage();
  return storage.use_count() == 1 && std::cmp_equal(storage.nbytes(), place.size_bytes) &&
         old.unsafeGetTensorImpl()->autograd_meta() == nullptr && !old.is_inference() &&
         old.device() == place.device && layout.describes(old) && !is_exposed(storage);
}

// cuDNN searches once on each thread, with much memory, so only the caller's should launch.
bool searches(const Trace& trace) {
  return at::globalContext().benchmarkCuDNN() &&
         std::ranges::any_of(trace.steps, [](const Step& step) {
           return step.op->name.find("convolution") != std::string::npos;
         });
}

std::shared_ptr<Script> make_script(c10::Device device, Trace trace, SharedMemory shared) {
  auto script = std::make_shared<Script>();
  script->trace = std::move(trace);
  script->device = device;
  script->shared = shared;
  script->copies = std::vector<std::atomic<std::size_t>>(script->trace.steps.size());
  return script;
}

}  // namespace

std::unique_ptr<TensorProgram> load_program(Placement placed, ProgramOptions options) {
  if (placed.device.is_cuda() && searches(placed.trace)) {
    if (options.mode == Mode::kThreads) options.mode = Mode::kSerial;
    if (options.mode == Mode::kAuto) {
      options.mode = Mode::kReplay;
      options.fuses_after = options.fusion == Fusion::kAuto ? 2 : 0;
    }
  }
  try {
    return std::make_unique<TensorProgram>(placed.device, std::move(placed.trace), options);
  } catch (const Error& error) {
    throw Refusal(std::string("runs operators that the launcher cannot load (") + error.what() +
                  ")");
  }
}

Flight::~Flight() {
  try {
    if (job_) join();
  } catch (...) {  // NOLINT(bugprone-empty-catch): nobody asked for the result.
  }
}

bool Flight::has_changed_streams() const {
  return started_on_ &&
         static_cast<CUstream_st*>(*started_on_) != gpu::current_stream(script_->device.index());
}

void Flight::join() {
  const Job job = *std::exchange(job_, std::nullopt);  // NOLINT(*-unchecked-optional-access)
  std::optional<Error> error;
  // PyTorch gives the call's memory to the next user on the stream that allocated it.
  if (uses_host_memory_ || has_changed_streams() || gpu::is_capturing(*started_on_)) {
    error = job.wait().error;
  } else {
    job.order_before(*started_on_);
  }
  if (const std::exception_ptr failure = call_->failure()) std::rethrow_exception(failure);
  if (error) throw Error(*error);
}

void Flight::await() {
  if (job_) join();
}

Tensors Flight::finish(std::span<at::Tensor> spares) {
  if (std::exchange(is_finished_, true)) {
    throw Error(ErrorCode::kInvalidArgument, "the call has already been finished");
  }
  await();
  const Trace& trace = script_->trace;
  Tensors made;
  made.reserve(trace.results.size());
  Copies copies;
  for (const auto& [view, first_alias, has_aliases] : trace.results) {
    if (first_alias != made.size()) {
      // Autograd must see that a write to one changes the other.
      at::Tensor alias = make_tensor(made[first_alias].storage(), view.layout);
      if (!alias.is_inference()) {
        alias.unsafeGetTensorImpl()->set_version_counter(
            made[first_alias].unsafeGetTensorImpl()->version_counter());
      }
      made.push_back(std::move(alias));
      continue;
    }
    const Slot& slot = trace.slots[view.slot];
    const c10::Storage& block =
        std::ranges::find(blocks_, slot.block, &decltype(blocks_)::value_type::first)->second;
    if (trace.blocks[slot.block].source == Source::kFresh) {
      made.push_back(make_tensor(block, view.layout));
      continue;
    }
    Place place{nullptr, slot.size_bytes, block.device()};
    fetch_ahead(spares, made.size());
    if (!spares.empty() && !has_aliases && can_be_reused(spares[made.size()], view.layout, place)) {
      made.push_back(std::move(spares[made.size()]));
    } else {
      if (!spares.empty()) spares[made.size()].reset();
      made.push_back(make_tensor(allocate_storage(slot.size_bytes, place.device), view.layout));
    }
    place.address = bytes_of(made.back().storage());
    copies.add(place, bytes_of(block) + slot.offset_bytes);
  }
  copies.flush();
  // The next call reuses the frames, and follows only the stream that this one started on.
  if (has_changed_streams()) gpu::drain(gpu::callers_stream(script_->device.index()));
  return made;
}

std::vector<at::Tensor> Flight::frames() const {
  std::vector<at::Tensor> frames;
  for (const auto& [block, memory] : blocks_) {
    if (script_->trace.blocks[block].source != Source::kFrame) continue;
    const auto size_bytes = static_cast<std::int64_t>(memory.nbytes());
    frames.push_back(
        make_tensor(memory, {.dtype = at::kByte, .sizes = {size_bytes}, .strides = {1}}));
  }
  return frames;
}

TensorProgram::TensorProgram(c10::Device device, Trace trace, const ProgramOptions& options)
    : launcher_(&engine(device)),
      script_(make_script(device, std::move(trace), options.shared)),
      lowered_(lower(script_, options.mode)),
      program_(launcher_->prepare(lowered_.graph)),
      uses_host_memory_(device.is_cpu()),
      usual_{.mode = options.mode, .fusion = options.fusion},
      calls_until_fusing_(options.fuses_after) {
  const Trace& recorded = script_->trace;
  // Micro-batches are independent, but they are taken in turn to save memory.
  const std::size_t needed_bytes = serial_bytes(recorded);
  if (program_->peak_bytes() >
      lowered_.workspace_bytes + (kMostGrowth * needed_bytes) + kSlackBytes) {
    lowered_ = lower(script_, options.mode, std::max(needed_bytes, kSlackBytes / 2));
    program_ = launcher_->prepare(lowered_.graph);
  }
  for (std::size_t i = 0; i < recorded.blocks.size(); ++i) {
    const Block& block = recorded.blocks[i];
    const Source source = block.source;
    // Every trace has an empty block on the host, for the slots that no step touches.
    uses_host_memory_ |= block.on_host && block.size_bytes != 0;
    if (source != Source::kTemporary && source != Source::kCaptured) bindings_.push_back({i});
  }
  host_draws_ =
      static_cast<std::size_t>(std::ranges::count_if(recorded.steps, &Step::draws_on_host));
  if (recorded.random_total != 0) {
    const c10::InferenceMode ordinary_tensors(false);
    draws_ = at::empty({2}, at::TensorOptions(device).dtype(at::kLong));
    script_->draws_on_device = draws_.data_ptr<std::int64_t>();
  }
}

TensorProgram::~TensorProgram() {
  try {
    if (last_job_) last_job_->wait();
    if (direct_calls_ != 0) gpu::drain(*last_stream_);
    last_job_.reset();
    program_.reset();
    launcher_->trim();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next job's end frees it, then.
  }
}

Facts TensorProgram::facts() {
  const std::scoped_lock lock(mutex_);
  Facts facts{.plan = describe_plan(lowered_.graph),
              .fusion = describe_fusion(lowered_.graph),
              .last = last_job_ ? last_job_->wait() : last_result_,
              .direct_calls = direct_calls_};
  facts.trials = launcher_->trials(*program_);
  for (std::size_t i = 0; i < script_->copies.size(); ++i) {
    facts.copied.insert(facts.copied.end(), script_->copies[i],
                        script_->trace.steps[i].op->full_name());
  }
  return facts;
}

void TensorProgram::await_previous_call() {
  if (last_job_) {
    last_result_ = std::exchange(last_job_, std::nullopt)->wait();
    const std::optional<Error>& error = last_result_->error;
    if (error && !script_->call->failure() && !uses_host_memory_) {
      throw Error(error->code(),
                  std::string("the previous call failed on the device: ") + error->what());
    }
  }
  if (script_->device.is_cpu()) return;
  // Results may still be on their way out of a frame, on the stream of the previous call.
  const c10::Stream stream = gpu::callers_stream(script_->device.index());
  if (last_stream_ && *last_stream_ != stream) last_stream_->synchronize();
  last_stream_ = stream;
}

std::size_t TensorProgram::held_bytes() const {
  std::size_t total = program_->peak_bytes();
  for (const Block& block : trace().blocks) {
    if (block.source == Source::kFrame) total += static_cast<std::size_t>(block.size_bytes);
  }
  return total;
}

bool TensorProgram::is_direct() {
  const std::scoped_lock lock(mutex_);
  return direct_calls_ != 0;
}

c10::Storage TensorProgram::allocate(const Block& block) const {
  return allocate_storage(block.size_bytes, script_->device_of(block));
}

c10::Storage TensorProgram::lend_frame(Binding& binding) {
  const Block& block = script_->trace.blocks[binding.block];
  std::vector<c10::Storage>& pool = binding.memory;
  const auto frame = std::ranges::find(pool, 1, &c10::Storage::use_count);
  if (frame != pool.end()) return *frame;
  return pool.size() == kMaxPooledFrames ? allocate(block) : pool.emplace_back(allocate(block));
}

// A replay holds its addresses, so an input that has once moved is copied to a fixed place.
void* TensorProgram::bind_input(Binding& binding, const at::Tensor& input, Copies& copies) {
  const Block& block = script_->trace.blocks[binding.block];
  void* address = bytes_of(input.storage()) +
                  (input.storage_offset() * static_cast<std::int64_t>(input.itemsize())) +
                  block.start;
  const void* previous = std::exchange(binding.last_address, address);
  if (binding.memory.empty()) {
    if (block.source == Source::kPinnedInput || previous == nullptr || previous == address) {
      return address;
    }
    binding.memory.push_back(allocate(block));
  }
  void* fixed = bytes_of(binding.memory.front());
  copies.add({fixed, block.size_bytes, script_->device}, address);
  return fixed;
}

RunOptions TensorProgram::bind(Flight& flight) {
  RunOptions options{.read_outputs = false};
  Copies copies;
  for (Binding& binding : bindings_) {
    const Block& block = script_->trace.blocks[binding.block];
    void* address = nullptr;
    if (block.source == Source::kFrame || block.source == Source::kFresh) {
      c10::Storage memory = block.source == Source::kFrame ? lend_frame(binding) : allocate(block);
      address = bytes_of(memory);
      flight.blocks_.emplace_back(binding.block, std::move(memory));
    } else {
      address = bind_input(binding, flight.inputs_.at(block.input), copies);
    }
    options.bind.emplace_back(static_cast<BufferId>(binding.block), address);
  }
  copies.flush();

  if (draws_.defined()) {
    const gpu::Draws draws =
        gpu::reserve_draws(script_->device.index(), script_->trace.random_total);
    flight.call_->draws = draws;
    with_kernels_only({}, [&] {
      draws_[0].fill_(static_cast<std::int64_t>(draws.seed));
      draws_[1].fill_(static_cast<std::int64_t>(draws.offset));
    });
  }
  return options;
}

// Operators use the generators while they are called, so the caller must not meanwhile.
void TensorProgram::await_draws(const Flight& flight) const {
  constexpr std::chrono::microseconds kPollPeriod{20};
  // This returns once all is launched, which for a replay is at once.
  if (draws_.defined()) flight.job_->order_before(gpu::spare_stream(script_->device.index()));
  while (flight.call_->host_draws < host_draws_ && !flight.job_->wait_for(kPollPeriod)) {
  }
}

std::unique_ptr<Flight> TensorProgram::launch(Tensors inputs, std::optional<Probe> trial,
                                              bool in_background) {
  auto flight = std::make_unique<Flight>();
  flight->script_ = script_;
  flight->uses_host_memory_ = uses_host_memory_;
  flight->inputs_ = std::move(inputs);
  flight->call_ = std::make_shared<CallState>();
  flight->call_->lends_thread = !in_background;

  const std::scoped_lock lock(mutex_);
  await_previous_call();
  script_->call = flight->call_;
  if (calls_until_fusing_ > 1) --calls_until_fusing_;
  if (calls_until_fusing_ == 1 && launcher_->fuse_ahead(*program_)) {
    calls_until_fusing_ = 0;
    usual_.fusion = Fusion::kOn;
  }
  const Probe how = trial.value_or(usual_);
  RunOptions options = bind(*flight);
  options.mode = how.mode;
  options.fusion = how.fusion;
  options.trace = how.trace;
  if (script_->device.is_cuda()) {
    const Stream stream = gpu::current_stream(script_->device.index());
    // The first run after the trials is a job too, so that facts() can say what was chosen.
    const bool is_chosen = how.mode != Mode::kAuto || (last_result_ && last_result_->settled);
    if (is_chosen && !trial && !in_background && !uses_host_memory_ &&
        launcher_->try_replay(*program_, options, stream)) {
      ++direct_calls_;
      return flight;
    }
    options.after_stream = flight->started_on_ = stream;
  }
  last_job_ = flight->job_ = launcher_->submit(*program_, std::move(options));
  direct_calls_ = 0;
  if (in_background) await_draws(*flight);
  return flight;
}

std::unique_ptr<Flight> TensorProgram::start(std::vector<at::Tensor> inputs, bool in_background) {
  return launch(std::move(inputs), std::nullopt, in_background);
}

Explanation TensorProgram::explain(const std::vector<at::Tensor>& inputs,
                                   const std::function<void()>& restore,
                                   std::vector<std::string> labels) {
  ExplainOptions options{.run = {.mode = usual_.mode, .fusion = usual_.fusion},
                         .scratch = lowered_.scratch};
  options.labels = std::move(labels);
  const auto run_once = [&](const Probe& probe) {
    restore();
    const c10::Device device = script_->device;
    // Or the time of the caller's own work would count as the run's.
    if (device.is_cuda()) gpu::callers_stream(device.index()).synchronize();
    const std::unique_ptr<Flight> flight = launch(inputs, probe, false);
    const Job job = *flight->job_;
    flight->join();
    return job.wait();
  };
  return launcher::explain(*launcher_, lowered_.graph, *program_, run_once, options);
}

}  // namespace launcher::pytorch
