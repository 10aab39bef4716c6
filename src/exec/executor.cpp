#include "exec/executor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::exec {
namespace {

constexpr std::size_t kWorthTrimmingBytes = std::size_t{64} << 20U;

[[noreturn]] void refuse(const std::string& problem) {
  throw Error(ErrorCode::kInvalidArgument, problem);
}

const graph::Buffer& require(const graph::Structure& structure, BufferId id, graph::Storage storage,
                             std::string_view otherwise) {
  if (index_of(id) >= structure.buffers.size()) {
    refuse(fmt::format("buffer #{} is not of this program", index_of(id)));
  }
  if (structure.buffer(id).storage != storage) {
    refuse(fmt::format("buffer {} {}", quote(structure.buffer_name(id)), otherwise));
  }
  return structure.buffer(id);
}

Bindings resolve_bindings(const Loaded& program, const RunOptions& options) {
  const std::vector<BufferId>& externals = program.compiled->externals();
  Bindings bindings(externals.size());
  std::ranges::transform(externals, bindings.begin(), [&](BufferId id) {
    return std::get<External>((*program.contents)[index_of(id)]).address;
  });
  for (const auto& [id, address] : options.bind) {
    require(program.compiled->structure(), id, graph::Storage::kExternal,
            "is not external, so it cannot be bound to an address");
    bindings[static_cast<std::size_t>(std::ranges::lower_bound(externals, id) -
                                      externals.begin())] = address;
  }
  return bindings;
}

void check_inputs(const graph::Structure& structure, const Inputs& inputs) {
  for (const auto& [id, array] : inputs) {
    const graph::Buffer& buffer = require(structure, id, graph::Storage::kDeclared,
                                          "has no declared contents for an input to replace");
    if (array.type() == buffer.type) continue;
    refuse(fmt::format("buffer {} is {}, but its input is {}", quote(structure.buffer_name(id)),
                       to_string(buffer.type), to_string(array.type())));
  }
}

}  // namespace

Executor::Executor(device::Device& device, const LauncherOptions& options, Generators generators,
                   Fuser fuser)
    : max_jobs_(options.max_jobs),
      services_(device, options.threads, generators, fuser),
      plans_(options.max_cached_plans, options.max_cached_plan_bytes),
      instances_(services_.workers) {}

Executor::~Executor() {
  {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return services_.open_jobs == 0; });
  }
  services_.stop();
}

std::shared_ptr<const Loaded> Executor::prepare(const Graph& graph) {
  PlanCache::Entries dropped;
  auto compiled = plans_.get(graph::Access::structure(graph), services_.device, dropped);
  if (!dropped.empty()) clean_up(std::move(dropped));
  return std::make_shared<const Loaded>(std::move(compiled), graph::Access::contents(graph),
                                        graph.name(), identity_);
}

void Executor::require_own(const Loaded* program) const {
  if (program == nullptr || !same_owner(program->owner, identity_)) {
    refuse("the program was not prepared by this launcher");
  }
}

bool Executor::fuse_ahead(const Loaded* program) {
  require_own(program);
  FusedForm::build_if_repeated(program->compiled, services_);
  return program->compiled->fused_form().is_built();
}

std::vector<Trial> Executor::trials(const Loaded* program) const {
  require_own(program);
  return program->compiled->trials();
}

Request Executor::check(std::shared_ptr<const Loaded> program, RunOptions& options) const {
  require_own(program.get());
  if (options.priority < 0 || options.priority > kMaxPriority) {
    refuse(fmt::format("priority must be from 0 to {}, not {}", kMaxPriority, options.priority));
  }
  if (options.after_event && !options.after_event->get()) refuse("after_event holds no event");
  check_inputs(program->compiled->structure(), options.inputs);
  Request request{.mode = options.mode,
                  .fusion = options.fusion,
                  .bindings = resolve_bindings(*program, options),
                  .inputs = std::move(options.inputs),
                  .gate = std::move(options.after_event),
                  .read_outputs = options.read_outputs,
                  .trace = options.trace};
  request.known_bindings = program->compiled->admit(request.bindings);
  request.program = std::move(program);
  return request;
}

std::uint64_t Executor::admit() {
  const std::scoped_lock lock(mutex_);
  if (services_.open_jobs >= max_jobs_) {
    throw Error(ErrorCode::kBusy,
                fmt::format("{} jobs are open, which is the limit; submit again when one has ended",
                            max_jobs_));
  }
  ++services_.open_jobs;
  return ++last_id_;
}

std::shared_ptr<JobRun> Executor::submit(std::shared_ptr<const Loaded> program, RunOptions options,
                                         bool blocking) {
  Request request = check(std::move(program), options);
  request.blocking = blocking;
  if (blocking && !options.on_tasks && !options.on_done && !options.after_stream)
    request.poller = std::this_thread::get_id();
  try {
    if (options.after_stream) {
      services_.device.require_live(*options.after_stream);
      request.after = &services_.events.take();
      request.after->record(*options.after_stream);
    }
    request.job = std::make_shared<JobRun>(admit(), services_, options);
  } catch (...) {
    if (request.after != nullptr) services_.events.give_back({&request.after, 1});
    throw;
  }
  auto job = request.job;
  carry_out(std::move(request));
  return job;
}

bool Executor::try_replay(const std::shared_ptr<const Loaded>& plain, const RunOptions& options,
                          Stream stream) {
  require_own(plain.get());
  const auto fused = plain->compiled->fused_form().settled(options.mode, options.fusion);
  if (!fused.has_value() || device_lost_ || plain->compiled->has_declared_buffers() ||
      plain->compiled->has_alarm()) {
    return false;
  }
  const std::shared_ptr<const Loaded> program = *fused ? plain->fused() : plain;
  const Approach approach = program->compiled->choose(options.mode, true, false);
  const Schedule* schedule = approach.schedule.get();
  if (approach.is_trial || schedule == nullptr || schedule->members.rows() != 1 ||
      !schedule->is_replayed(0)) {
    return false;
  }
  const Bindings bindings = resolve_bindings(*program, options);
  std::unique_ptr<Instance> instance = instances_.take(program);
  if (!instance) return false;
  const std::shared_ptr<void> giver(
      nullptr, [&](void* /*none*/) { instances_.give_back(program, std::move(instance), false); });
  const Instance::Armed* armed = instance->find_armed(*schedule, bindings, false);
  if (armed != nullptr) instance->replay_on(*armed, stream);
  return armed != nullptr;
}

Detached Executor::carry_out(Request request) {
  device::Device& device = services_.device;
  const std::shared_ptr<JobRun> job = request.job;
  std::uint64_t range = 0;
  if (device.profiler_attached()) {
    range = device.begin_range(fmt::format("job {} {}", job->id(), request.program->name));
  }
  JobResult result;
  {
    Run run(services_, instances_, std::move(request));
    co_await run.carry_out(result);
  }
  if (device.profiler_attached()) device.end_range(range);
  if (result.error && result.error->code() == ErrorCode::kDeviceLost) device_lost_ = true;
  const JobState state = result.state;
  job->finish(std::move(result), [this, state] { count_ended(state); });
}

void Executor::count_ended(JobState state) {
  const bool has_surplus = instances_.has_surplus();
  const std::scoped_lock lock(mutex_);
  ++ended_[static_cast<std::size_t>(state)];
  const bool is_idle = --services_.open_jobs == 0;
  if (has_surplus || (is_idle && wants_trim_)) clean_up({});
  if (is_idle) idle_.notify_all();
}

void Executor::clean_up(PlanCache::Entries dropped) {
  services_.workers.post(Pool::kChores, [this, dropped = std::move(dropped)]() mutable {
    plans_.trim(dropped);
    dropped.clear();
    if (instances_.free_surplus()) wants_trim_ = true;
    if (services_.open_jobs == 0 && !device_lost_ && wants_trim_.exchange(false))
      services_.device.trim();
  });
}

void Executor::note_freed(std::size_t size_bytes) {
  if (freed_bytes_.fetch_add(size_bytes) + size_bytes < kWorthTrimmingBytes) return;
  freed_bytes_ = 0;
  wants_trim_ = true;
  clean_up({});
}

void Executor::abandon(const std::string& reason) {
  device_lost_ = true;
  services_.abandon(reason);
}

LauncherStatus Executor::status() const {
  LauncherStatus status{.threads = services_.workers.threads(),
                        .replays_recorded = services_.replays_recorded,
                        .device_bytes = instances_.device_bytes(),
                        .device_lost = device_lost_};
  plans_.describe(status);
  const std::scoped_lock lock(mutex_);
  status.jobs_open = services_.open_jobs;
  status.jobs_done = ended_[static_cast<std::size_t>(JobState::kDone)];
  status.jobs_failed = ended_[static_cast<std::size_t>(JobState::kFailed)];
  status.jobs_cancelled = ended_[static_cast<std::size_t>(JobState::kCancelled)];
  return status;
}

}  // namespace launcher::exec
