#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "job/loops.hpp"
#include "runtime/services.hpp"

namespace launcher {

/// What a job shares with its handles and handlers. Any thread may call it.
class Job::Impl : public std::enable_shared_from_this<Job::Impl> {
 public:
  /// Takes the handlers out of `options`.
  Impl(std::uint64_t id, runtime::Services& services, RunOptions& options);

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  /// Where its streams come from.
  [[nodiscard]] runtime::Lender& lender() const noexcept { return lender_; }
  /// The thread that reports its tasks and its end.
  [[nodiscard]] runtime::Completion& completion() const noexcept { return completion_; }
  void cancel() noexcept;
  [[nodiscard]] const std::atomic<bool>& cancelled() const noexcept { return cancelled_; }
  [[nodiscard]] bool is_cancelled() const noexcept {
    return cancelled_.load(std::memory_order_relaxed);
  }
  /// See Job.
  bool wait_for(std::optional<runtime::Clock::duration> timeout);
  void order_before(Stream stream);
  std::vector<LoopCount> running_loops();
  /// Only once a wait has succeeded.
  JobResult& result() noexcept { return result_; }

  // The rest is for the executor.

  [[nodiscard]] bool wants_task_events() const noexcept { return wants_task_events_; }
  /// Hands `work` to the launching workers. A thread in an untimed wait for this job may take it
  /// first, since a sleeping worker takes long to wake. Not if task events must name a worker.
  void offer(std::function<void()> work);
  /// Lets cancel() and running_loops() reach the run's loops, until it is called with null.
  void set_loops(const job::Loops* loops);
  /// Every task is launched, and `tails` follow them all. They must stay as recorded until
  /// forget_tails().
  void set_launched(std::vector<device::Event*> tails);
  /// The device has finished the job.
  void forget_tails();
  /// These two are called on its completion thread, if it has handlers. `ended` runs last of all.
  void deliver(std::vector<TaskEvent> events);
  void finish(JobResult result, std::function<void()> ended);

 private:
  struct Offer;

  void take_offers();
  void schedule_handlers(std::unique_lock<std::mutex>& lock);
  void call_handlers_if_due();
  void call_handlers();
  template <typename Handler, typename Argument>
  void call(const Handler& handler, const Argument& argument);
  void refuse_own_handler() const;

  std::uint64_t id_;
  // None is used once the job has ended.
  runtime::Services& services_;
  runtime::Lender& lender_;
  runtime::Completion& completion_;
  bool wants_task_events_;
  bool quick_handlers_;
  std::atomic<bool> cancelled_ = false;
  // Whoever is calling handlers has these.
  std::function<void(std::span<const TaskEvent>)> on_tasks_;
  std::function<void(const JobResult&)> on_done_;
  std::string handler_failure_;
  std::atomic<std::thread::id> handler_thread_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // The rest is under mutex_; waiters also spin on the two flags.
  std::atomic<bool> launched_ = false;
  std::atomic<bool> ended_ = false;
  std::vector<std::shared_ptr<Offer>> offers_;  // At most one a stream.
  const job::Loops* loops_ = nullptr;
  std::vector<device::Event*> tails_;
  std::vector<TaskEvent> undelivered_;  // At most one a task.
  bool calling_handlers_ = false;
  bool handlers_due_ = false;       // They are scheduled, and no thread has taken them yet.
  std::function<void()> on_ended_;  // Set by finish().
  JobResult result_;
};

}  // namespace launcher
