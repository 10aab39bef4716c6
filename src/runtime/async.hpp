#pragma once

// The executor never blocks a thread on the device. Code that has to wait is a coroutine, which
// whichever thread learns the news resumes.

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <utility>

namespace launcher::runtime {

/// A coroutine that starts when awaited, and passes on what it throws. Its caller goes on on the
/// thread where it ended.
class [[nodiscard]] Async {
 public:
  struct promise_type {
    struct Finish : std::suspend_always {
      static void await_suspend(std::coroutine_handle<promise_type> self) noexcept;
    };

    Async get_return_object() {
      return Async(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static Finish final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    void unhandled_exception() noexcept { error = std::current_exception(); }

    std::coroutine_handle<> caller;
    std::exception_ptr error;
  };

  Async(Async&& other) noexcept : self_(std::exchange(other.self_, {})) {}
  Async& operator=(Async&&) = delete;
  ~Async() {
    if (self_) self_.destroy();
  }

  static bool await_ready() noexcept { return false; }
  [[nodiscard]] bool await_suspend(std::coroutine_handle<> caller) const;
  void await_resume() const {
    if (self_.promise().error) std::rethrow_exception(self_.promise().error);
  }

 private:
  explicit Async(std::coroutine_handle<promise_type> self) : self_(self) {}

  std::coroutine_handle<promise_type> self_;
};

/// A coroutine that starts at once and frees itself. It must not throw.
struct Detached {
  struct promise_type {
    static Detached get_return_object() noexcept { return {}; }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    [[noreturn]] static void unhandled_exception() noexcept { std::terminate(); }
  };
};

/// Awaited once, by one coroutine, which goes on when arrive() has been called `count` times.
class Countdown {
 public:
  explicit Countdown(std::size_t count) : remaining_(count + 1) {}

  /// The last call runs the waiter, so the caller must touch nothing of the waiter's afterwards.
  void arrive() {
    if (remaining_.fetch_sub(1) == 1) waiter_.resume();
  }

  static bool await_ready() noexcept { return false; }
  bool await_suspend(std::coroutine_handle<> waiter) noexcept {
    waiter_ = waiter;
    return remaining_.fetch_sub(1) != 1;
  }
  static void await_resume() noexcept {}

 private:
  std::atomic<std::size_t> remaining_;
  std::coroutine_handle<> waiter_;
};

}  // namespace launcher::runtime
