#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "ipc/protocol/events.hpp"
#include "ipc/service/ledger.hpp"
#include "ipc/service/limits.hpp"
#include "ipc/service/work_pool.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::ipc {

/// The table of open jobs. It numbers them, and decides when each starts: after the jobs that it
/// names, in order on the memory that they share, and in turns between clients. Any thread may use
/// it.
class Scheduler {
 public:
  /// The runs that one request asked for. They have consecutive job ids, and share one turn.
  class Series {
   public:
    Series() = default;
    Series(const Series&) = delete;
    Series& operator=(const Series&) = delete;
    virtual ~Series() = default;

    /// Called once: at its turn, or sooner if it cannot run. `unmet` is a job that it was to run
    /// after and that is not done, or 0. It must lead to end() and then leave().
    virtual void start(std::int64_t unmet) = 0;
    /// Has start(0) called on the thread that suits it, and returns at once.
    virtual void start_soon() = 0;
    /// Asks it to end soon, whether or not it has started.
    virtual void cancel() = 0;
    /// Another now waits for it, so it must not wait for its client. Called with the lock held.
    virtual void hurry() = 0;
    [[nodiscard]] virtual std::int64_t current_job() const = 0;
    [[nodiscard]] std::int64_t first_job() const noexcept { return first_job_; }

   private:
    friend class Scheduler;
    std::int64_t first_job_ = 0;
  };

  struct Claim {
    std::int64_t job = 0;
    bool writes = false;
    bool granted = false;
  };
  /// The open jobs that use one named buffer or part of shared memory, oldest first. Only the
  /// scheduler looks inside.
  using Claims = std::list<Claim>;

  /// One client's jobs of one priority.
  struct Lane {
    std::set<std::int64_t> ready;
    std::size_t running = 0;
    std::size_t streams = 0;
    std::size_t size_bytes = 0;
  };
  /// One client's part of the table. Only the scheduler looks inside.
  struct Client {
    std::array<Lane, kMaxPriority + 1> lanes;
    std::size_t open = 0;
  };

  /// What a series needs, apart from its settings.
  struct Needs {
    std::size_t streams = 0;
    std::size_t size_bytes = 0;
    /// What the client's running jobs may take of the device's memory.
    std::size_t room_bytes = 0;
    /// Each named buffer once, then each part of shared memory, and whether it is written.
    std::vector<std::pair<std::shared_ptr<Claims>, bool>> buffers;
  };

  /// A series that cannot run is started on `starters`.
  Scheduler(const Limits& limits, Ledger& ledger, WorkPool& starters)
      : limits_(limits), ledger_(ledger), starters_(starters) {}

  /// Numbers the series. Returns true if its turn has come, and the caller must then start it.
  /// `client` must last until leave(). Throws kBusy, or kNotFound for a job in `after`.
  [[nodiscard]] bool admit(const std::shared_ptr<Series>& series, Client& client,
                           const RunSettings& settings, const Needs& needs);
  /// Counts a run that another follows.
  void count_done();
  /// Whether any other series waits for this one, by `after` or for memory.
  [[nodiscard]] bool is_awaited(const Series& series) const;
  /// It has no more use for what it claimed, apart from the first `kept` of Needs::buffers.
  void release_buffers(const Series& series, std::size_t kept = 0);
  /// Counts the last run, before its event is sent.
  void end(const Series& series, JobState state);
  /// After that event: lets those behind it go.
  void leave(const Series& series);

  /// Whether any of the jobs has yet to end.
  [[nodiscard]] bool any_open(std::span<const std::int64_t> jobs) const;
  /// What `job` is a run of. Throws kNotFound if that is over, or never was.
  [[nodiscard]] std::shared_ptr<Series> find(std::int64_t job) const;
  void cancel(Series& series);
  /// Cancels the jobs of `client`, or everybody's if it is null.
  void cancel_all(const Client* client = nullptr);
  /// From now on nothing waits, since nothing can run.
  void flush();

  [[nodiscard]] JobCounts counts() const;
  [[nodiscard]] std::vector<std::int64_t> oldest(std::size_t count) const;

 private:
  enum class Stage : std::uint8_t { kBlocked, kReady, kRunning, kDismissed };
  struct Entry {
    std::shared_ptr<Series> series;
    Client* client = nullptr;
    int priority = 0;
    std::int64_t last_job = 0;
    std::size_t streams = 0;
    std::size_t size_bytes = 0;
    std::size_t room_bytes = 0;
    Stage stage = Stage::kBlocked;
    /// The claims not yet granted, and the jobs not yet ended, that it waits for.
    std::size_t obstacles = 0;
    std::vector<std::pair<std::shared_ptr<Claims>, Claims::iterator>> claims;
    /// The series that name it in `after`, and the job that each names.
    std::vector<std::pair<std::int64_t, std::int64_t>> followers;
    /// Set by end(): the first of its jobs that is not done, or one past the last.
    std::int64_t first_undone = 0;

    [[nodiscard]] Lane& lane() const { return client->lanes.at(priority); }
  };

  // These need the lock.
  [[nodiscard]] const Entry* entry_of(std::int64_t job) const;
  void require_known(std::int64_t job) const;
  [[nodiscard]] bool was_done(std::int64_t job) const;
  [[nodiscard]] bool has_room(const Entry& entry) const;
  void occupy(Entry& entry);
  void clear_obstacle(Entry& entry);
  void enqueue(Entry& entry);
  void dequeue(Entry& entry);
  void dismiss(Entry& entry, std::int64_t unmet = 0);
  void hurry_holders(const Claims& claims);
  void give_up_claims(Entry& entry, std::size_t kept = 0);
  /// Drops the lock, and then starts those whose turn has come.
  void take_turns(std::unique_lock<BriefMutex> lock);

  const Limits& limits_;
  Ledger& ledger_;
  WorkPool& starters_;
  /// Those before it belong to an earlier serving process.
  const std::int64_t first_own_job_ = ledger_.last_job + 1;

  mutable BriefMutex mutex_;               // Guards all that follows, and every Client and Claims.
  std::map<std::int64_t, Entry> entries_;  // By first job id.
  /// For each priority, the lanes that have a job ready; the one served last is at the back.
  std::array<std::list<Lane*>, kMaxPriority + 1> turns_;
  /// The latest ranges of jobs that are not done, from first to last.
  std::map<std::int64_t, std::int64_t> undone_;
  /// Of the jobs up to this one, undone_ may have forgotten some.
  std::int64_t forgotten_ = 0;
  std::int64_t next_job_ = first_own_job_;
  JobCounts counts_;
  bool flushed_ = false;
};

}  // namespace launcher::ipc
