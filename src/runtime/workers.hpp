#pragma once

#include <condition_variable>
#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "device/device.hpp"

namespace launcher::runtime {

/// Separate, so that code that may block never keeps work from being launched.
enum class Pool : std::uint8_t {
  kLaunch,    ///< Chains and staging. Nothing here waits for the device.
  kHost,      ///< Host tasks.
  kHandlers,  ///< Users' handlers.
  kChores,    ///< The launcher's own slow work: freeing, recovering, filling host buffers.
};

/// The launcher's oneTBB arena, and its threads that may block. Any thread may call it.
class Workers {
 public:
  struct Arenas;

  /// Awaiting it moves the coroutine to the back of a pool's queue, unless `stay` is set.
  struct Hop {
    [[nodiscard]] bool await_ready() const noexcept { return stay; }
    void await_suspend(std::coroutine_handle<> coroutine) const { workers->post(pool, coroutine); }
    static void await_resume() noexcept {}

    Workers* workers;
    Pool pool;
    bool stay;
  };

  /// Lets a thread that is not ours do some of the work: the device is current meanwhile, and
  /// drain() waits for it.
  class Guest {
   public:
    explicit Guest(Workers& workers);
    Guest(const Guest&) = delete;
    Guest& operator=(const Guest&) = delete;
    ~Guest();

   private:
    Workers& workers_;
    std::optional<device::Device::Scope> scope_;
  };

  Workers(device::Device& device, int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// Runs `work`, which must not throw, with the device current.
  void post(Pool pool, std::function<void()> work);
  Hop yield_to(Pool pool) { return {this, pool, false}; }
  /// Moves to a launching worker, unless this is one.
  Hop become_worker() { return {this, Pool::kLaunch, current() >= 0}; }

  /// Blocks until all that was posted has run.
  void drain();

  /// The calling thread's number among the launching workers, or -1.
  [[nodiscard]] int current() const noexcept;
  [[nodiscard]] int threads() const noexcept { return threads_; }
  [[nodiscard]] device::Device& device() const noexcept { return device_; }
  [[nodiscard]] Arenas& arenas() const noexcept { return *arenas_; }

 private:
  void count_begun();
  void count_ended();

  device::Device& device_;
  int threads_;
  std::unique_ptr<Arenas> arenas_;
  std::mutex mutex_;
  std::condition_variable drained_;
  std::size_t posted_ = 0;  // Under mutex_.
};

}  // namespace launcher::runtime
