#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "torch/intercept/deferred.hpp"

namespace launcher::pytorch {

class Stretches;
using Clock = std::chrono::steady_clock;

/// Runs `work`, which waits for another thread, without the GIL if this thread has it.
using Unlocker = void (*)(c10::function_ref<void()> work);

/// The operators that have been put off, in order, and the thread that launches them.
///
/// It is always the same thread, since cuBLAS's handles and cuDNN's plans are kept by thread. One
/// caller at a time has the lane; the rest of the interface is that caller's, unless it says so.
class Lane {
 public:
  /// What the operators up to the next flush() run with.
  struct Surroundings {
    /// Absent on the CPU.
    std::optional<c10::Stream> stream;
    /// Null if operators are launched one by one.
    Stretches* stretches = nullptr;
    int cpu_threads = 1;
  };

  /// The process's lane. Any thread may call it.
  static Lane& get();
  static void set_unlocker(Unlocker unlocker);

  /// False if another thread has it, or this is a forked child. Any thread may call it.
  bool try_take();
  void give_back() noexcept;
  [[nodiscard]] bool is_taken() const noexcept { return is_taken_.load(std::memory_order_acquire); }

  /// Whether this is the child of a process that has had threads of ours.
  [[nodiscard]] bool is_forked() const noexcept { return is_forked_; }

  /// Only while nothing is queued.
  void set_surroundings(const Surroundings& surroundings);
  /// The place for the next operator, which push() hands over.
  Deferred& next();
  void push(bool may_be_in_stretch);
  /// Returns once all is launched. If an operator failed, it throws that one's error.
  void flush();
  /// Returns once all that is queued now is launched. Any thread may call it.
  void stand_by();

  /// The time that launching took, and that the caller waited for it, since the last call.
  std::pair<Clock::duration, Clock::duration> take_times();

 private:
  static constexpr std::size_t kSlots = 2048;

  Lane();
  void close_stretch();
  void await(std::size_t count);
  void wake();
  void serve();
  std::size_t launch_from(std::size_t position);
  /// Launches at least the first, and says how many.
  static std::size_t launch(std::span<Deferred* const> calls);

  std::vector<Deferred> ring_{kSlots};
  std::atomic<bool> is_taken_ = false;
  bool has_been_taken_ = false;
  bool is_forked_ = false;

  // The caller's.
  std::size_t stretch_start_ = 0;
  std::size_t stretch_length_ = 0;
  std::uint64_t recent_operators_ = 0;
  std::array<std::uint64_t, 16> marks_{};
  Clock::duration waited_{};
  bool has_thread_ = false;

  // The worker's while anything is queued, and otherwise the caller's.
  alignas(64) Surroundings surroundings_;
  bool has_new_surroundings_ = false;
  std::exception_ptr failure_;
  std::string failure_text_;
  std::vector<c10::Warning> warnings_;
  Clock::duration busy_{};

  alignas(64) std::atomic<std::size_t> pushed_ = 0;
  alignas(64) std::atomic<std::size_t> done_ = 0;
  alignas(64) std::atomic<bool> is_asleep_ = false;
  std::atomic<int> bystanders_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace launcher::pytorch
