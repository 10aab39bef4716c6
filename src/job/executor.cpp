#include "job/executor.hpp"

#include <fmt/core.h>

namespace launcher::job {
namespace {

constexpr std::size_t kWorthTrimmingBytes = std::size_t{64} << 20U;

}  // namespace

Executor::Executor(device::Device& device, const LauncherOptions& options, Parts parts)
    : max_jobs_(options.max_jobs),
      services_(device, options.threads, parts.generators),
      plans_(options.max_cached_plans, options.max_cached_plan_bytes),
      instances_(services_.workers),
      lookahead_(services_, parts.passes, std::move(parts.store)) {}

Executor::~Executor() {
  {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return services_.open_jobs == 0; });
  }
  services_.stop();
}

ProgramPtr Executor::prepare(const Graph& graph) {
  program::PlanCache::Entries dropped;
  auto plan = plans_.get(graph::Access::structure(graph), services_.device, dropped);
  if (!dropped.empty()) clean_up(std::move(dropped));
  return std::make_shared<const Program::Impl>(
      Program::Impl{std::move(plan), graph::Access::contents(graph), graph.name(), identity_});
}

void Executor::require_own(const Program::Impl* program) const {
  if (program == nullptr || !program::same_owner(program->owner, identity_)) {
    throw Error(ErrorCode::kInvalidArgument, "the program was not prepared by this launcher");
  }
}

bool Executor::fuse_ahead(const Program::Impl* program) {
  require_own(program);
  if (program->plan->has_every_pass()) return true;
  lookahead_.build_when_free(program->plan);
  return false;
}

std::vector<Trial> Executor::trials(const Program::Impl* program) const {
  require_own(program);
  const std::vector<std::string_view> names = lookahead_.pass_names();
  return program->plan->with_tuner([&](const tune::Tuner& tuner) { return tuner.trials(names); });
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

std::shared_ptr<Job::Impl> Executor::submit(ProgramPtr program, RunOptions options, bool blocking) {
  require_own(program.get());
  Request request = job_request(std::move(program), options);
  request.blocking = blocking;
  if (blocking && !options.on_tasks && !options.on_done && !options.after_stream)
    request.poller = std::this_thread::get_id();
  try {
    if (options.after_stream) {
      services_.device.require_live(*options.after_stream);
      request.after = &services_.events.take();
      request.after->record(*options.after_stream);
    }
    request.job = std::make_shared<Job::Impl>(admit(), services_, options);
  } catch (...) {
    if (request.after != nullptr) services_.events.give_back({&request.after, 1});
    throw;
  }
  auto job = request.job;
  carry_out(std::move(request));
  return job;
}

bool Executor::try_replay(ProgramPtr program, const RunOptions& options, Stream stream) {
  require_own(program.get());
  return !device_lost_ &&
         Run(facilities(), bare_request(std::move(program), options)).try_on(stream);
}

Detached Executor::carry_out(Request request) {
  device::Device& device = services_.device;
  const std::shared_ptr<Job::Impl> job = request.job;
  std::uint64_t range = 0;
  if (device.profiler_attached()) {
    range = device.begin_range(fmt::format("job {} {}", job->id(), request.program->name));
  }
  JobResult result;
  {
    Run run(facilities(), std::move(request));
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

void Executor::clean_up(program::PlanCache::Entries dropped) {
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

}  // namespace launcher::job
