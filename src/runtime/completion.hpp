#pragma once

#include <atomic>
#include <condition_variable>
#include <coroutine>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "device/device.hpp"
#include "runtime/clock.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::runtime {

/// A thread that polls events and says when they are done. With nothing to watch it sleeps.
class Completion {
 public:
  /// Runs on the completion thread, so it must be brief. It gets the fault, if there was one.
  using Callback = std::function<void(const std::optional<Error>& fault)>;

  enum class Urgency : std::uint8_t {
    kUrgent,  ///< Something waits for it.
    kLazy,    ///< Polled seldom, since a poll competes with launches for the driver.
  };

  /// Awaiting it resumes on the completion thread, and throws the fault, if there was one.
  struct Until {
    static bool await_ready() noexcept { return false; }
    void await_suspend(std::coroutine_handle<> coroutine);
    void await_resume() const {
      if (fault) throw Error(*fault);
    }

    Completion* completion;
    device::Event* event;
    std::optional<Error> fault;
  };

  explicit Completion(device::Device& device);
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  /// Waits for every watched event.
  ~Completion();

  /// Any thread may call it. A null event is done at once.
  void watch(device::Event* event, Urgency urgency, Callback callback);
  /// A watch will come in a moment: the thread should wake now, and not then.
  void expect() {
    watch(nullptr, Urgency::kUrgent, [](const std::optional<Error>& /*fault*/) {});
  }
  Until until(device::Event* event) { return {this, event, {}}; }

  /// From now on, an event that is not done counts as having faulted. The first reason stays.
  void abandon(const std::string& reason);
  [[nodiscard]] bool is_abandoned() const noexcept { return abandoned_; }
  void throw_if_abandoned() const;

  [[nodiscard]] bool is_this_thread() const noexcept;
  /// Whether the calling thread is that of any Completion.
  [[nodiscard]] static bool is_any_thread() noexcept;

 private:
  struct Watch {
    device::Event* event;
    Urgency urgency;
    Callback callback;
    Clock::time_point since;
    Clock::time_point due;
  };

  void serve();
  /// Polls what is due, and returns when the next poll is.
  Clock::time_point poll(std::vector<Watch>& watches);

  device::Device& device_;
  Clock::time_point last_news_;  // The thread's own.
  BriefMutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Watch> incoming_;  // Under mutex_. The launch window and the streams bound it.
  bool closing_ = false;         // Under mutex_.
  std::atomic<bool> has_incoming_ = false;
  std::string reason_;  // Fixed once abandoned_ is set, which is done under mutex_.
  std::atomic<bool> abandoned_ = false;
  std::thread thread_;
};

}  // namespace launcher::runtime
