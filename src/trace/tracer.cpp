#include "trace/tracer.hpp"

#include <algorithm>

namespace launcher::trace {
namespace {

using graph::TaskKind;

// A launch that returns sooner than this cannot have waited for much on the device.
constexpr double kBriefLaunchUs = 50;
// A launch call returns about this long after it has sent its kernel off.
constexpr double kLaunchTailUs = 1.5;

std::size_t bytes_of(const graph::Structure& structure, std::vector<BufferId> buffers) {
  std::ranges::sort(buffers);
  std::size_t size_bytes = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (i == 0 || buffers[i] != buffers[i - 1])
      size_bytes += structure.buffer(buffers[i]).size_bytes;
  }
  return size_bytes;
}

}  // namespace

Tracer::Tracer(runtime::Services& services, std::string_view name, const program::Form& form,
               const program::Instance::Armed& armed)
    : services_(services),
      name_(name),
      form_(form),
      structure_(form.structure()),
      armed_(armed),
      schedule_(*armed.schedule),
      steps_(schedule_.members.rows()),
      bodies_(armed.bodies.size()) {
  for (std::size_t task = 0; task < structure_.tasks.size(); ++task) {
    const std::uint32_t control = structure_.tasks[task].control;
    if (control == graph::kNone) continue;
    for (const auto& body : armed.bodies[control]) {
      const std::size_t which = bodies_[control].size();
      bodies_[control].push_back(std::make_unique<Tracer>(
          services, structure_.task_name(task) + (which == 0 ? "" : " (else)"),
          *form.bodies(control)[which], body));
    }
  }
}

void Tracer::set_origin(runtime::Clock::time_point origin) noexcept {
  origin_ = origin;
  share_clock(*this);
}

void Tracer::share_clock(const Tracer& outermost) {
  for (const auto& bodies : bodies_) {
    for (const auto& body : bodies) {
      body->costs_ = outermost.costs_;
      body->anchor_ = outermost.anchor_;
      body->anchor_marked_ = outermost.anchor_marked_;
      body->origin_ = outermost.origin_;
      body->share_clock(outermost);
    }
  }
}

Tracer& Tracer::next_round(std::size_t control, std::size_t which) {
  Tracer& body = *bodies_[control][which];
  ++body.rounds_;
  std::ranges::fill(body.steps_, StepTimes{});
  return body;
}

runtime::Async Tracer::start(Calibration& calibration, std::uint32_t borrowed) {
  co_await calibration.find(services_, borrowed, costs_);
  anchor_ = services_.device.create_event(true);
  anchor_marked_ = runtime::Clock::now();
  anchor_->record(services_.streams.at(borrowed).view());
}

bool Tracer::is_stamped_here(std::uint32_t step) const {
  return !schedule_.is_replayed(step) &&
         structure_.tasks[schedule_.members[step].front()].kind != TaskKind::kHost;
}

void Tracer::begin(std::uint32_t step, const TaskContext& context) {
  StepTimes& times = steps_[step];
  times.worker = context.worker;
  times.marked = runtime::Clock::now();
  if (is_stamped_here(step)) armed_.before(schedule_.members[step].front()).record(context.stream);
  times.begun = runtime::Clock::now();
}

void Tracer::end(std::uint32_t step, Stream stream, bool staged) {
  StepTimes& times = steps_[step];
  times.ended = runtime::Clock::now();
  if (is_stamped_here(step)) armed_.after(schedule_.members[step].front()).record(stream);
  times.staged = staged;
  times.ran = true;
}

double Tracer::host_us(runtime::Clock::time_point time) const {
  return runtime::Microseconds(time - origin_).count();
}

TimedTask Tracer::describe(std::uint32_t task) const {
  const graph::Task& source = structure_.tasks[task];
  const auto parents = form_.dag().edges()[task];
  TimedTask timed{.id = structure_.task_name(task),
                  .op = std::string(structure_.op_name(task)),
                  .read_bytes = bytes_of(structure_, source.reads),
                  .written_bytes = bytes_of(structure_, source.writes),
                  .depends_on = {parents.begin(), parents.end()}};
  if (structure_.origin) {
    const auto originals = structure_.stands_for[task];
    timed.id = structure_.origin->task_name(originals.front());
    for (const std::uint32_t original : originals) {
      if (originals.size() > 1) timed.fused.push_back(structure_.origin->task_name(original));
    }
  }
  if (source.kind == TaskKind::kHost) timed.activity = Activity::kHost;
  if (source.kind == TaskKind::kTransfer) {
    const bool from_device = structure_.buffer(source.reads[0]).memory == Memory::kDevice;
    timed.activity = from_device ? Activity::kDownload : Activity::kUpload;
  }
  return timed;
}

// No event happens before the host asks for it. The clocks are aligned by the one that came
// soonest after that, which is one that found its stream idle.
std::vector<Interval> Tracer::read_stamps() const {
  std::vector<Interval> stamps(structure_.tasks.size());
  double offset_us = host_us(anchor_->host_time().value_or(anchor_marked_));
  for (std::uint32_t step = 0; step < steps_.size(); ++step) {
    if (!steps_[step].ran || !(is_stamped_here(step) || schedule_.is_replayed(step))) continue;
    for (const std::uint32_t task : schedule_.members[step]) {
      const double begin_us = armed_.before(task).microseconds_since(*anchor_);
      stamps[task] = {begin_us,
                      begin_us + armed_.after(task).microseconds_since(armed_.before(task))};
      offset_us = std::max(offset_us, host_us(steps_[step].marked) - begin_us);
    }
  }
  for (Interval& stamp : stamps) stamp = {stamp.begin_us + offset_us, stamp.end_us + offset_us};
  return stamps;
}

Interval Tracer::without_overhead(std::uint32_t step, Interval stamps) const {
  const graph::Task& task = structure_.tasks[schedule_.members[step].front()];
  const Interval launch{host_us(steps_[step].begun), host_us(steps_[step].ended)};
  const DeviceInfo& device = services_.device.info();
  const bool replayed = schedule_.is_replayed(step);
  double begin_us = std::max(stamps.begin_us, launch.begin_us);
  const double end_us = std::max(stamps.end_us, begin_us);
  // On an idle stream the first event fires while the host is still launching the kernel.
  if (!replayed && task.kind == TaskKind::kDevice && task.control == graph::kNone &&
      device.kind == DeviceKind::kCuda && !device.launch_blocking &&
      (task.traits.replayable || launch.length_us() < kBriefLaunchUs)) {
    begin_us =
        std::max(begin_us, std::min(launch.end_us - kLaunchTailUs, end_us - kShortestKernelUs));
  }
  const double spare_us = std::max(end_us - begin_us - kShortestKernelUs, 0.0);
  const double cut_us =
      std::min(replayed ? costs_.in_replay_us : costs_.in_stream_us, spare_us) / 2;
  return {begin_us + cut_us, end_us - cut_us};
}

// A task goes on with a parent's branch if it can, else takes one that has ended, else a new one.
void Tracer::number_branches(std::uint32_t step, std::vector<TimedTask>& tasks,
                             int& streams) const {
  constexpr std::size_t kMostReused = 64;
  const plan::Segment& segment = schedule_.segments[step];
  std::vector<std::uint32_t> lasts;  // By branch.
  std::vector<std::size_t> branch_of(segment.items.size());
  for (std::size_t node = 0; node < segment.items.size(); ++node) {
    TimedTask& task = tasks[segment.items[node]];
    std::size_t branch = lasts.size();
    for (const std::uint32_t parent : segment.edges[node]) {
      if (lasts[branch_of[parent]] == segment.items[parent])
        branch = std::min(branch, branch_of[parent]);
    }
    for (std::size_t i = 0; branch == lasts.size() && i < std::min(lasts.size(), kMostReused);
         ++i) {
      if (tasks[lasts[i]].run.end_us <= task.run.begin_us) branch = i;
    }
    if (branch < lasts.size()) {
      task.stream = tasks[lasts[branch]].stream;
    } else if (branch != 0) {
      task.stream = streams++;
    }
    lasts.resize(std::max(lasts.size(), branch + 1));
    lasts[branch] = segment.items[node];
    branch_of[node] = branch;
  }
}

std::vector<Timeline> Tracer::timelines_of_bodies(const JobResult& result) const {
  std::vector<Timeline> timelines;
  for (const auto& bodies : bodies_) {
    for (const auto& body : bodies) {
      if (const auto inner = body->timeline(result)) timelines.push_back(*inner);
    }
  }
  return timelines;
}

std::shared_ptr<const Timeline> Tracer::timeline(const JobResult& result) const {
  if (std::ranges::none_of(steps_, &StepTimes::ran)) return nullptr;
  const DeviceInfo& device = services_.device.info();
  auto timeline = std::make_shared<Timeline>(
      Timeline{name_, device.name, device.description, result.mode, result.elapsed.count(), {}});
  std::vector<TimedTask>& tasks = timeline->tasks;
  for (std::uint32_t task = 0; task < structure_.tasks.size(); ++task)
    tasks.push_back(describe(task));

  const std::vector<Interval> stamps = read_stamps();
  auto streams = static_cast<int>(schedule_.plan.streams.rows());
  for (std::uint32_t step = 0; step < steps_.size(); ++step) {
    const StepTimes& times = steps_[step];
    if (!times.ran) continue;
    for (const std::uint32_t index : schedule_.members[step]) {
      TimedTask& task = tasks[index];
      task.ran = true;
      task.pageable = times.staged;
      task.worker = times.worker;
      task.stream = static_cast<int>(schedule_.plan.stream_of[step]);
      task.launch = {host_us(times.begun), host_us(times.ended)};
      if (task.activity == Activity::kHost) {
        task.run = std::exchange(task.launch, {task.launch.begin_us, task.launch.begin_us});
      } else {
        task.run = without_overhead(step, stamps[index]);
        // The host waits for its rounds, and that is not time spent launching.
        if (structure_.tasks[index].control != graph::kNone)
          task.launch.end_us = task.launch.begin_us;
      }
    }
    if (schedule_.is_replayed(step)) number_branches(step, tasks, streams);
  }

  for (std::uint32_t index = 0; index < tasks.size(); ++index) {
    TimedTask& task = tasks[index];
    const auto waits = schedule_.segments.empty() ? schedule_.plan.waits[index]
                                                  : std::span<const std::uint32_t>(task.depends_on);
    for (const std::uint32_t parent : waits) {
      if (task.ran && tasks[parent].ran && tasks[parent].stream != task.stream) {
        task.waits_for.push_back(parent);
      }
    }
  }
  timeline->rounds = rounds_;
  timeline->bodies = timelines_of_bodies(result);
  return timeline;
}

}  // namespace launcher::trace
