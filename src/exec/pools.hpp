#pragma once

#include <atomic>
#include <coroutine>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "device/device.hpp"
#include "exec/workers.hpp"

namespace launcher::exec {

/// Lends the numbers below a bound, lowest first, to coroutines in the order that they ask.
class Lender {
 public:
  using Loan = std::vector<std::uint32_t>;

  /// Awaiting it gives the loan. If that takes a wait, it resumes on a launching worker.
  struct Request {
    static bool await_ready() noexcept { return false; }
    bool await_suspend(std::coroutine_handle<> coroutine);
    Loan await_resume() noexcept { return std::move(loan); }

    Lender* lender;
    std::size_t count;
    const std::atomic<bool>* withdrawn;
    Loan loan;
    std::coroutine_handle<> waiter;
  };

  Lender(Workers& workers, std::uint32_t bound);

  /// Once `*withdrawn` is set, a request that would have to wait gets an empty loan.
  Request take(std::size_t count, const std::atomic<bool>* withdrawn = nullptr) {
    return {this, count, withdrawn, {}, {}};
  }
  /// Call it after setting the flag.
  void withdraw(const std::atomic<bool>* withdrawn);
  void give_back(const Loan& loan);

 private:
  void grant(Request& request);
  void serve_waiting();

  Workers& workers_;
  std::mutex mutex_;
  Loan free_;                     // Under mutex_. Highest first.
  std::deque<Request*> waiting_;  // Under mutex_. The limit on open jobs bounds it.
};

/// A stream is lent to one job at a time, so no job's work queues behind another's.
class StreamPool {
 public:
  /// When all are lent, further jobs wait their turn. All are made at the start, since making a
  /// CUDA stream sometimes waits for running kernels.
  static constexpr std::uint32_t kMaxStreams = 256;

  explicit StreamPool(Workers& workers);

  Lender& lender() noexcept { return lender_; }
  /// Only the borrower of `index` may use it.
  device::OwnedStream& at(std::uint32_t index) { return *streams_[index]; }

 private:
  Lender lender_;
  std::vector<std::unique_ptr<device::OwnedStream>> streams_;
};

/// Events last as long as the pool, so that a late poll of a returned one is harmless.
class EventPool {
 public:
  EventPool(device::Device& device, bool timed) : device_(device), timed_(timed) {}

  device::Event& take();
  /// No wait on them may be still to be issued.
  void give_back(std::span<device::Event* const> events);

 private:
  device::Device& device_;
  bool timed_;
  std::mutex mutex_;
  // Under mutex_. They grow to the most that jobs have used at once.
  std::vector<std::unique_ptr<device::Event>> all_;
  std::vector<device::Event*> free_;
};

}  // namespace launcher::exec
