#pragma once

#include <array>
#include <atomic>
#include <coroutine>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "device/device.hpp"
#include "runtime/workers.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::runtime {

/// Lends a range of numbers, lowest first, to coroutines in the order that they ask.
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

  Lender(Workers& workers, std::uint32_t count, std::uint32_t first = 0);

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
  BriefMutex mutex_;
  Loan free_;                     // Under mutex_. Highest first.
  std::deque<Request*> waiting_;  // Under mutex_. The limit on open jobs bounds it.
};

/// A stream is lent to one job at a time, so no job's work queues behind another's.
class StreamPool {
 public:
  /// By priority; each has enough for the widest plan. When all are lent, further jobs wait their
  /// turn. All are made at the start, since making a CUDA stream sometimes waits for kernels.
  static constexpr std::array<std::uint32_t, kMaxPriority + 1> kStreams{256, 48, 48};

  explicit StreamPool(Workers& workers);

  Lender& lender(int priority) noexcept { return lenders_[static_cast<std::size_t>(priority)]; }
  /// Only the borrower of `index` may use it.
  device::OwnedStream& at(std::uint32_t index) { return *streams_[index]; }
  /// Blocks until every stream is idle. None may be lent.
  void drain() noexcept {
    for (const auto& stream : streams_) stream->recover();
  }

 private:
  std::deque<Lender> lenders_;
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
  BriefMutex mutex_;
  // Under mutex_. They grow to the most that jobs have used at once.
  std::vector<std::unique_ptr<device::Event>> all_;
  std::vector<device::Event*> free_;
};

}  // namespace launcher::runtime
