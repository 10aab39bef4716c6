#include "ipc/service/scheduler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace launcher::ipc {
namespace {

// The launcher lends its streams first come, first served, so no lane may take most of them.
constexpr std::size_t kMaxRunningPerLane = 16;
constexpr std::size_t kMaxStreamsPerLane = 32;
/// Past this, only a lane with nothing running starts a job.
constexpr std::size_t kMaxRunning = 64;
constexpr std::size_t kMaxRememberedFailures = 65536;

/// Readers go side by side, and a writer alone.
bool may_grant(const Scheduler::Claims& claims, Scheduler::Claims::const_iterator claim) {
  if (claim == claims.begin()) return true;
  const Scheduler::Claim& before = *std::prev(claim);
  return before.granted && !before.writes && !claim->writes;
}

}  // namespace

bool Scheduler::admit(const std::shared_ptr<Series>& series, Client& client,
                      const RunSettings& settings, const Needs& needs) {
  const std::scoped_lock lock(mutex_);
  if (client.open >= limits_.max_jobs) {
    throw Error(ErrorCode::kBusy,
                fmt::format("this connection has {} open jobs, which is the limit (--max-jobs); "
                            "send it again when one has ended",
                            client.open));
  }
  std::int64_t unmet = 0;
  for (const std::int64_t job : settings.after) {
    if (entry_of(job) == nullptr && !was_done(job)) unmet = job;
  }

  const std::int64_t first = ledger_.last_job.fetch_add(settings.repeat) + 1;
  // A daemon that has given up this socket may have numbered its last clients' jobs meanwhile.
  if (first > next_job_) undone_.emplace(next_job_, first - 1);
  next_job_ = first + settings.repeat;
  series->first_job_ = first;
  Entry& entry =
      entries_
          .emplace_hint(entries_.end(), first,
                        Entry{series, &client, settings.priority, first + settings.repeat - 1,
                              needs.streams, needs.size_bytes, needs.room_bytes})
          ->second;
  ++client.open;
  ++counts_.open;
  if (unmet != 0 || flushed_) {
    dismiss(entry, unmet);
    return false;
  }
  for (const std::int64_t job : settings.after) {
    const Entry* leader = entry_of(job);
    if (leader == nullptr) continue;
    entries_.at(leader->series->first_job()).followers.emplace_back(first, job);
    leader->series->hurry();
    ++entry.obstacles;
  }
  for (const auto& [claims, writes] : needs.buffers) {
    const auto claim = claims->insert(claims->end(), {first, writes});
    claim->granted = may_grant(*claims, claim);
    if (!claim->granted) ++entry.obstacles;
    if (!claim->granted && std::prev(claim)->granted) hurry_holders(*claims);
    entry.claims.emplace_back(claims, claim);
  }
  if (entry.obstacles != 0) return false;
  if (!entry.lane().ready.empty() || !has_room(entry)) {
    enqueue(entry);
    return false;
  }
  occupy(entry);
  return true;
}

void Scheduler::count_done() {
  const std::scoped_lock lock(mutex_);
  ++counts_.done;
}

bool Scheduler::is_awaited(const Series& series) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(series.first_job());
  if (found == entries_.end()) return false;
  const auto has_queue = [](const auto& claim) { return !claim.first->back().granted; };
  return !found->second.followers.empty() || std::ranges::any_of(found->second.claims, has_queue);
}

void Scheduler::release_buffers(const Series& series, std::size_t kept) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(series.first_job());
  give_up_claims(entry, kept);
  entry.claims.resize(kept);
  take_turns(std::move(lock));
}

void Scheduler::end(const Series& series, JobState state) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(series.first_job());
  entry.first_undone = state == JobState::kDone ? entry.last_job + 1 : series.current_job();
  --entry.client->open;
  --counts_.open;
  if (state == JobState::kDone) ++counts_.done;
  if (state == JobState::kFailed) ++counts_.failed;
  if (state == JobState::kCancelled) ++counts_.cancelled;
  if (entry.stage != Stage::kRunning) return;
  Lane& lane = entry.lane();
  --counts_.running;
  --lane.running;
  lane.streams -= entry.streams;
  lane.size_bytes -= entry.size_bytes;
  take_turns(std::move(lock));
}

void Scheduler::leave(const Series& series) {
  std::unique_lock lock(mutex_);
  auto node = entries_.extract(series.first_job());
  Entry& entry = node.mapped();
  if (entry.first_undone <= entry.last_job) {
    undone_.emplace(entry.first_undone, entry.last_job);
    if (undone_.size() > kMaxRememberedFailures) {
      forgotten_ = std::max(forgotten_, undone_.begin()->second);
      undone_.erase(undone_.begin());
    }
  }
  for (const auto& [follower, job] : entry.followers) {
    const auto found = entries_.find(follower);
    if (found == entries_.end()) continue;
    if (job < entry.first_undone) {
      clear_obstacle(found->second);
    } else {
      dismiss(found->second, job);
    }
  }
  give_up_claims(entry);
  if (!entry.followers.empty() || !entry.claims.empty()) take_turns(std::move(lock));
}

bool Scheduler::any_open(std::span<const std::int64_t> jobs) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(jobs, [&](std::int64_t job) { return entry_of(job) != nullptr; });
}

std::shared_ptr<Scheduler::Series> Scheduler::find(std::int64_t job) const {
  const std::scoped_lock lock(mutex_);
  require_known(job);
  const Entry* entry = entry_of(job);
  if (entry != nullptr && entry->first_undone == 0) return entry->series;
  throw Error(ErrorCode::kNotFound, fmt::format("job {} has already ended", job));
}

void Scheduler::cancel(Series& series) {
  series.cancel();
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(series.first_job());
  if (found != entries_.end()) dismiss(found->second);
}

void Scheduler::cancel_all(const Client* client) {
  std::vector<std::shared_ptr<Series>> chosen;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [first_job, entry] : entries_) {
      if (client == nullptr || entry.client == client) chosen.push_back(entry.series);
    }
  }
  // The newest first, or the end of one would start the next.
  for (; !chosen.empty(); chosen.pop_back()) cancel(*chosen.back());
}

void Scheduler::flush() {
  const std::scoped_lock lock(mutex_);
  flushed_ = true;
  for (auto& [first_job, entry] : entries_) dismiss(entry);
}

JobCounts Scheduler::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

std::vector<std::int64_t> Scheduler::oldest(std::size_t count) const {
  std::vector<std::int64_t> jobs;
  const std::scoped_lock lock(mutex_);
  for (const auto& [first_job, entry] : entries_) {
    if (jobs.size() == count) break;
    if (entry.first_undone == 0) jobs.push_back(entry.series->current_job());
  }
  return jobs;
}

const Scheduler::Entry* Scheduler::entry_of(std::int64_t job) const {
  const auto after = entries_.upper_bound(job);
  if (after == entries_.begin() || std::prev(after)->second.last_job < job) return nullptr;
  return &std::prev(after)->second;
}

void Scheduler::require_known(std::int64_t job) const {
  if (job < 1 || job >= next_job_) {
    throw Error(ErrorCode::kNotFound, fmt::format("there is no job {}", job));
  }
  if (job < first_own_job_) {
    throw Error(ErrorCode::kNotFound, fmt::format("job {} is from before a restart", job));
  }
}

bool Scheduler::was_done(std::int64_t job) const {
  require_known(job);
  if (job <= forgotten_) {
    throw Error(ErrorCode::kNotFound, fmt::format("job {} ended too long ago to say how", job));
  }
  const auto after = undone_.upper_bound(job);
  return after == undone_.begin() || std::prev(after)->second < job;
}

bool Scheduler::has_room(const Entry& entry) const {
  const Lane& lane = entry.lane();
  if (lane.running == 0) return true;
  return counts_.running < kMaxRunning && lane.running < kMaxRunningPerLane &&
         (lane.running == 1 || lane.streams < kMaxStreamsPerLane) &&
         lane.size_bytes + entry.size_bytes <= entry.room_bytes;
}

void Scheduler::occupy(Entry& entry) {
  Lane& lane = entry.lane();
  entry.stage = Stage::kRunning;
  ++counts_.running;
  ++lane.running;
  lane.streams += entry.streams;
  lane.size_bytes += entry.size_bytes;
}

void Scheduler::clear_obstacle(Entry& entry) {
  if (entry.stage == Stage::kBlocked && --entry.obstacles == 0) enqueue(entry);
}

void Scheduler::enqueue(Entry& entry) {
  Lane& lane = entry.lane();
  if (lane.ready.empty()) turns_.at(entry.priority).push_back(&lane);
  lane.ready.insert(entry.series->first_job());
  entry.stage = Stage::kReady;
}

void Scheduler::dequeue(Entry& entry) {
  Lane& lane = entry.lane();
  lane.ready.erase(entry.series->first_job());
  if (lane.ready.empty()) turns_.at(entry.priority).remove(&lane);
}

void Scheduler::dismiss(Entry& entry, std::int64_t unmet) {
  if (entry.stage == Stage::kRunning || entry.stage == Stage::kDismissed) return;
  if (entry.stage == Stage::kReady) dequeue(entry);
  entry.stage = Stage::kDismissed;
  starters_.post([series = entry.series, unmet] { series->start(unmet); });
}

void Scheduler::hurry_holders(const Claims& claims) {
  for (const Claim& claim : claims) {
    if (claim.granted) entries_.at(claim.job).series->hurry();
  }
}

void Scheduler::give_up_claims(Entry& entry, std::size_t kept) {
  for (const auto& [claims, own] : std::span(entry.claims).subspan(kept)) {
    for (auto next = claims->erase(own);
         next != claims->end() && !next->granted && may_grant(*claims, next); ++next) {
      next->granted = true;
      clear_obstacle(entries_.at(next->job));
    }
  }
}

void Scheduler::take_turns(std::unique_lock<BriefMutex> lock) {
  std::vector<std::shared_ptr<Series>> chosen;
  for (int priority = kMaxPriority; priority >= 0; --priority) {
    std::list<Lane*>& lanes = turns_.at(priority);
    while (true) {
      const auto lane = std::ranges::find_if(lanes, [&](const Lane* candidate) {
        return (candidate->running == 0 || counts_.running < kMaxRunning) &&
               has_room(entries_.at(*candidate->ready.begin()));
      });
      if (lane == lanes.end()) break;
      Entry& entry = entries_.at(*(*lane)->ready.begin());
      lanes.splice(lanes.end(), lanes, lane);
      dequeue(entry);
      occupy(entry);
      chosen.push_back(entry.series);
    }
  }
  lock.unlock();
  for (const auto& series : chosen) series->start_soon();
}

}  // namespace launcher::ipc
