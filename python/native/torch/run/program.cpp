#include "torch/run/program.hpp"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "torch/run/engines.hpp"

namespace launcher::pytorch {
namespace {

// The launcher keeps a replay for few sets of addresses. So a call that finds this many frames in
// use copies its own out, as does any whose frame is so small that this costs nothing.
constexpr std::size_t kMaxPooledFrames = 4;
constexpr std::int64_t kSmallBytes = std::int64_t{1} << 20U;
// An input that is written has to be copied both ways, so it may move a few times first.
constexpr int kMovesOfWritten = 8;
// What running steps side by side may cost in memory, over running them one by one.
constexpr std::size_t kMostGrowth = 2;
constexpr std::size_t kSlackBytes = std::size_t{32} << 20U;

// cuDNN searches once on each thread, with much memory, so only the caller's should launch.
bool searches(const Trace& trace) {
  return at::globalContext().benchmarkCuDNN() &&
         std::ranges::any_of(trace.steps, [](const Step& step) {
           return step.op->name.find("convolution") != std::string::npos;
         });
}

std::byte* address_of(const at::Tensor& input, const Block& block) {
  return bytes_of(input.storage()) +
         (input.storage_offset() * static_cast<std::int64_t>(input.itemsize())) + block.start;
}

std::shared_ptr<Script> make_script(c10::Device device, Trace trace, Sharing sharing) {
  auto script = std::make_shared<Script>();
  script->trace = std::move(trace);
  script->device = device;
  script->sharing = sharing;
  script->copies = std::vector<std::atomic<std::size_t>>(script->trace.steps.size());
  return script;
}

}  // namespace

std::unique_ptr<TensorProgram> load_program(Placement placed, ProgramOptions options) {
  const bool is_on_gpu = placed.device.is_cuda();
  if (is_on_gpu && searches(placed.trace)) {
    if (options.mode == Mode::kThreads) options.mode = Mode::kSerial;
    if (options.mode == Mode::kAuto) options.fuses_after = 2;
  }
  if (options.mode == Mode::kAuto && options.fuses_after != 0) {
    options.mode = is_on_gpu ? Mode::kReplay : Mode::kSerial;
    if (!is_on_gpu || options.fusion != Fusion::kAuto) options.fuses_after = 0;
  }
  try {
    return std::make_unique<TensorProgram>(placed.device, std::move(placed.trace), options);
  } catch (const Error& error) {
    throw Refusal(std::string("runs operators that the launcher cannot load (") + error.what() +
                  ")");
  }
}

TensorProgram::TensorProgram(c10::Device device, Trace trace, const ProgramOptions& options)
    : launcher_(&engine(device)),
      pool_(options.pool),
      script_(make_script(device, std::move(trace), options.sharing)),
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
    lowered_ = lower(script_, options.mode, std::max(needed_bytes, kSlackBytes / 4));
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
  if (options.sharing == Sharing::kOfMany) fuse_if_ready();
}

TensorProgram::~TensorProgram() {
  try {
    pool_->forget(this);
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
  // Its numbers may still be in use, on the stream of the previous call.
  const c10::Stream stream = gpu::callers_stream(script_->device.index());
  if (last_stream_ && *last_stream_ != stream) last_stream_->synchronize();
  last_stream_ = stream;
}

void TensorProgram::fuse_if_ready() {
  if (calls_until_fusing_ == 0 || !launcher_->fuse_ahead(*program_)) return;
  calls_until_fusing_ = 0;
  usual_.fusion = Fusion::kOn;
}

std::size_t TensorProgram::held_bytes() const {
  std::size_t total = program_->peak_bytes();
  for (const Block& block : trace().blocks) {
    const bool is_outgoing = block.source == Source::kFrame || block.source == Source::kResults;
    if (is_outgoing) total += static_cast<std::size_t>(block.size_bytes);
  }
  return total;
}

bool TensorProgram::is_direct() {
  const std::scoped_lock lock(mutex_);
  return direct_calls_ != 0;
}

// A replay holds its addresses, so an input that moves is copied to a fixed place.
bool TensorProgram::belongs_in_work(Binding& binding, const Tensors& inputs) {
  const Block& block = script_->trace.blocks[binding.block];
  const bool is_small = block.size_bytes <= kSmallBytes;
  if (block.on_host) return false;
  switch (block.source) {
    case Source::kResults:
      return true;
    case Source::kFrame:
      return is_small || pool_->frames_of(this) == kMaxPooledFrames;
    case Source::kEarlierFrame:
      return !pool_->holds(inputs.at(block.input).storage());
    case Source::kInput:
      break;
    default:
      return false;
  }
  const at::Tensor& input = inputs.at(block.input);
  // Copying back would also rewrite the bytes between its elements.
  if (block.is_written && (!input.is_non_overlapping_and_dense() ||
                           std::cmp_not_equal(input.nbytes(), block.size_bytes))) {
    return false;
  }
  const void* previous = std::exchange(binding.last_address, address_of(input, block));
  const int patience = block.is_written ? kMovesOfWritten : 0;
  if (previous != nullptr && previous != binding.last_address && binding.moves <= patience) {
    ++binding.moves;
  }
  return binding.moves > patience || (is_small && script_->sharing != Sharing::kAlone);
}

void* TensorProgram::bind_block(const Binding& binding, std::byte* work, Flight& flight,
                                Copies& copies) {
  const Block& block = script_->trace.blocks[binding.block];
  const c10::Device device = script_->device_of(block);
  std::byte* fixed = binding.offset_bytes ? work + *binding.offset_bytes : nullptr;
  if (block.is_input()) {
    std::byte* address = address_of(flight.inputs_.at(block.input), block);
    if (fixed == nullptr) return address;
    copies.add({fixed, block.size_bytes, device}, address);
    if (block.is_written)
      flight.rewritten_.emplace_back(Place{address, block.size_bytes, device}, fixed);
    return fixed;
  }
  c10::Storage memory;
  if (block.source == Source::kFresh) {
    memory = allocate_storage(block.size_bytes, device);
  } else if (fixed == nullptr) {
    memory = pool_->lend(Pool::Use::kFrame, device, block.size_bytes, this);
  }
  flight.outgoing_.push_back({binding.block, memory ? bytes_of(memory) : fixed, memory});
  return flight.outgoing_.back().address;
}

RunOptions TensorProgram::bind(Flight& flight, bool in_background) {
  std::int64_t used_bytes = 0;
  const auto set_aside = [&](std::int64_t size_bytes) {
    return std::exchange(used_bytes, used_bytes + aligned(size_bytes));
  };
  for (Binding& binding : bindings_) {
    binding.offset_bytes =
        belongs_in_work(binding, flight.inputs_)
            ? std::optional(set_aside(script_->trace.blocks[binding.block].size_bytes))
            : std::nullopt;
  }
  // Beside a call in the background, the caller goes on using its own workspace.
  const bool needs_workspace = lowered_.workspace && (in_background || !gpu::keeps_workspaces());
  const std::int64_t workspace_at = set_aside(needs_workspace ? gpu::classic_workspace_bytes() : 0);
  const auto lent_bytes = static_cast<std::int64_t>(program_->lendable_bytes());
  const std::int64_t work_bytes = used_bytes + lent_bytes + 1;
  if (lent_bytes < std::exchange(lent_bytes_, lent_bytes)) pool_->lower(this, work_bytes);
  flight.work_ = pool_->lend(Pool::Use::kWork, script_->device, work_bytes, this);
  const auto start = reinterpret_cast<std::intptr_t>(flight.work_.data());
  std::byte* work = bytes_of(flight.work_) + (aligned(start) - start);

  RunOptions options{.lent = {work + used_bytes, bytes_of(flight.work_) + flight.work_.nbytes()},
                     .read_outputs = false};
  options.bind.reserve(bindings_.size() + 1);
  Copies copies;
  for (const Binding& binding : bindings_) {
    options.bind.emplace_back(static_cast<BufferId>(binding.block),
                              bind_block(binding, work, flight, copies));
  }
  copies.flush();
  if (lowered_.workspace) {
    options.bind.emplace_back(
        *lowered_.workspace,
        needs_workspace ? work + workspace_at : gpu::own_workspace(script_->device.index()));
  }
  return options;
}

void TensorProgram::reserve_draws(Flight& flight) {
  const gpu::Draws draws = gpu::reserve_draws(script_->device.index(), script_->trace.random_total);
  flight.call_->draws = draws;
  gpu::write_words(script_->device.index(), script_->draws_on_device,
                   std::array{draws.seed, draws.offset});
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
                                              bool in_background,
                                              c10::function_ref<void()> prepare) {
  auto flight = std::make_unique<Flight>();
  flight->script_ = script_;
  flight->uses_host_memory_ = uses_host_memory_;
  flight->inputs_ = std::move(inputs);
  flight->call_ = std::make_shared<CallState>();
  flight->call_->lends_thread = !in_background;

  const std::scoped_lock lock(mutex_);
  await_previous_call();
  prepare();
  const bool is_first = std::exchange(script_->call, flight->call_) == nullptr;
  if (calls_until_fusing_ > 1) --calls_until_fusing_;
  if (calls_until_fusing_ == 1 || (is_first && script_->sharing == Sharing::kOfMany))
    fuse_if_ready();
  const Probe how = trial.value_or(usual_);
  RunOptions options = bind(*flight, in_background);
  if (draws_.defined()) reserve_draws(*flight);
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

std::unique_ptr<Flight> TensorProgram::start(Tensors inputs, bool in_background,
                                             c10::function_ref<void()> prepare) {
  return launch(std::move(inputs), std::nullopt, in_background, prepare);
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
    const std::unique_ptr<Flight> flight = launch(inputs, probe, false, [] {});
    const Job job = *flight->job_;
    flight->join();
    return job.wait();
  };
  return launcher::explain(*launcher_, lowered_.graph, *program_, run_once, options);
}

}  // namespace launcher::pytorch
