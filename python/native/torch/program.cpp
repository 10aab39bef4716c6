#include "torch/program.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

namespace launcher::pytorch {
namespace {

// The launcher keeps a replay for this many sets of addresses.
constexpr std::size_t kMaxPooledFrames = 8;

at::Tensor allocate_bytes(std::int64_t size_bytes, c10::Device device) {
  // Memory that is kept between calls must be usable outside inference mode.
  const c10::InferenceMode ordinary_tensors(false);
  return at::empty({size_bytes}, at::TensorOptions(device).dtype(at::kByte));
}

std::byte* bytes_of(const at::Tensor& tensor) {
  // Asking for a mutable pointer would make PyTorch copy a copy-on-write input.
  return static_cast<std::byte*>(
      const_cast<void*>(tensor.const_data_ptr()));  // NOLINT(*-const-cast)
}

std::shared_ptr<Script> make_script(c10::Device device, Trace trace) {
  auto script = std::make_shared<Script>();
  script->trace = std::move(trace);
  script->device = device;
  script->copies = std::vector<std::atomic<std::size_t>>(script->trace.steps.size());
  return script;
}

}  // namespace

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

Results Flight::finish() {
  if (std::exchange(is_finished_, true)) {
    throw Error(ErrorCode::kInvalidArgument, "the call has already been finished");
  }
  if (job_) join();
  const Trace& trace = script_->trace;
  std::vector<at::Tensor> exported;
  Copies copies;
  for (const Slot& range : trace.exports) {
    const at::Tensor& block =
        std::ranges::find(blocks_, range.block, &decltype(blocks_)::value_type::first)->second;
    if (trace.blocks[range.block].source == Source::kFresh) {
      exported.push_back(block);
      continue;
    }
    const at::Tensor& copy =
        exported.emplace_back(allocate_bytes(range.size_bytes, block.device()));
    copies.add({bytes_of(copy), range.size_bytes, block.device()},
               bytes_of(block) + range.offset_bytes);
  }
  copies.flush();
  // The next call reuses the frames, and follows only the stream that this one started on.
  if (has_changed_streams())
    gpu::drain(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(script_->device));
  return {std::shared_ptr<const Trace>(script_, &trace), std::move(exported)};
}

std::vector<at::Tensor> Flight::frames() const {
  std::vector<at::Tensor> frames;
  for (const auto& [block, memory] : blocks_) {
    if (script_->trace.blocks[block].source == Source::kFrame) frames.push_back(memory);
  }
  return frames;
}

TensorProgram::TensorProgram(std::shared_ptr<Launcher> launcher, c10::Device device, Trace trace,
                             Mode mode, Fusion fusion)
    : launcher_(std::move(launcher)),
      script_(make_script(device, std::move(trace))),
      usual_{.mode = mode, .fusion = fusion},
      lowered_(lower(script_, mode)),
      program_(launcher_->prepare(lowered_.graph)),
      uses_host_memory_(device.is_cpu()) {
  const Trace& recorded = script_->trace;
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
    facts.copied.insert(facts.copied.end(), script_->copies[i], script_->trace.steps[i].name);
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
  const c10::Stream stream = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(script_->device);
  if (last_stream_ && *last_stream_ != stream) last_stream_->synchronize();
  last_stream_ = stream;
}

at::Tensor TensorProgram::allocate(const Block& block) const {
  return allocate_bytes(block.size_bytes, script_->device_of(block));
}

at::Tensor TensorProgram::lend_frame(Binding& binding) {
  const Block& block = script_->trace.blocks[binding.block];
  std::vector<at::Tensor>& pool = binding.memory;
  auto frame = std::ranges::find_if(
      pool, [](const at::Tensor& memory) { return memory.storage().use_count() == 1; });
  if (frame == pool.end()) {
    if (pool.size() == kMaxPooledFrames) return allocate(block);
    frame = pool.insert(pool.end(), allocate(block));
  }
  // A new tensor each time, so that the count of the storage's users says whether it is lent.
  return make_tensor(frame->storage(),
                     {.dtype = at::kByte, .sizes = {block.size_bytes}, .strides = {1}});
}

// A replay holds its addresses, so an input that has once moved is copied to a fixed place.
void* TensorProgram::bind_input(Binding& binding, const at::Tensor& input, Copies& copies) {
  const Block& block = script_->trace.blocks[binding.block];
  void* address = bytes_of(input) + block.start;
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
      at::Tensor memory = block.source == Source::kFrame ? lend_frame(binding) : allocate(block);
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
    draws_[0].fill_(static_cast<std::int64_t>(draws.seed));
    draws_[1].fill_(static_cast<std::int64_t>(draws.offset));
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

std::unique_ptr<Flight> TensorProgram::launch(std::vector<at::Tensor> inputs, const Probe& how,
                                              bool in_background, bool as_job) {
  auto flight = std::make_unique<Flight>();
  flight->script_ = script_;
  flight->uses_host_memory_ = uses_host_memory_;
  flight->inputs_ = std::move(inputs);
  flight->call_ = std::make_shared<CallState>();
  flight->call_->lends_thread = !in_background;

  const std::scoped_lock lock(mutex_);
  await_previous_call();
  script_->call = flight->call_;
  RunOptions options = bind(*flight);
  options.mode = how.mode;
  options.fusion = how.fusion;
  options.trace = how.trace;
  if (script_->device.is_cuda()) {
    const Stream stream = gpu::current_stream(script_->device.index());
    // The first run after the trials is a job too, so that facts() can say what was chosen.
    const bool is_chosen = how.mode != Mode::kAuto || (last_result_ && last_result_->settled);
    if (is_chosen && !as_job && !uses_host_memory_ &&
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
  return launch(std::move(inputs), usual_, in_background, in_background);
}

Explanation TensorProgram::explain(const std::vector<at::Tensor>& inputs,
                                   const std::function<void()>& restore) {
  ExplainOptions options{.run = {.mode = usual_.mode, .fusion = usual_.fusion},
                         .scratch = lowered_.scratch};
  for (const Step& step : script_->trace.steps) options.labels.push_back(step.origin);
  const auto run_once = [&](const Probe& probe) {
    restore();
    const c10::Device device = script_->device;
    // Or the time of the caller's own work would count as the run's.
    if (device.is_cuda()) c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(device).synchronize();
    const std::unique_ptr<Flight> flight = launch(inputs, probe, false, true);
    const Job job = *flight->job_;
    flight->join();
    return job.wait();
  };
  return launcher::explain(*launcher_, lowered_.graph, *program_, run_once, options);
}

}  // namespace launcher::pytorch
