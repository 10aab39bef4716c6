#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/rounds.hpp"
#include "launcher/launcher.hpp"

namespace launcher::device {

/// A point in a stream. Any thread may use it; recording it again replaces the point.
class Event {
 public:
  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  virtual void record(Stream stream) = 0;
  /// Inside Device::record(): each launch of the recording sets the point.
  virtual void record_in_replay(Stream stream) { record(stream); }
  /// Makes later work on `stream` wait for the point recorded by now, if there is one.
  virtual void await_on(Stream stream) = 0;
  /// Never blocks. Throws if work before the point faulted.
  [[nodiscard]] virtual bool done() = 0;
  /// Both events must be timed and done.
  [[nodiscard]] virtual double microseconds_since(Event& earlier) = 0;
  /// When a timed event that is done happened, if the device shares the host's clock.
  [[nodiscard]] virtual std::optional<std::chrono::steady_clock::time_point> host_time() {
    return std::nullopt;
  }
};

/// An in-order asynchronous queue. It must be idle when destroyed.
class OwnedStream {
 public:
  OwnedStream() = default;
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  virtual ~OwnedStream() = default;

  [[nodiscard]] virtual Stream view() noexcept = 0;
  /// Blocks until it is idle, and forgets a fault where the device allows.
  virtual void recover() noexcept = 0;
};

/// Recorded work. It may be launched again once its last launch has finished.
class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  virtual void launch(Stream stream) = 0;
};

struct ControlScript;

/// What to record: nodes, each of which follows some earlier ones and nothing else.
struct RecordingScript {
  std::size_t node_count = 0;
  std::function<std::span<const std::uint32_t>(std::size_t node)> parents;
  /// `follows_kernel` is set if the node's first kernel may be launched early.
  std::function<void(std::size_t node, Stream stream, bool follows_kernel)> enqueue;
  /// If it is set and gives one, the node is that loop or branch, and is not enqueued.
  std::function<std::unique_ptr<ControlScript>(std::size_t node)> control;
};

/// A loop's one body runs while decide() says so. A branch runs the first of its two if it does,
/// and else the second.
struct ControlScript {
  Decision decision;
  std::vector<RecordingScript> bodies;
};

/// Streams, events, memory and replay. Any thread may call it from inside a Scope. It must outlive
/// all that it makes.
class Device : public PrepareContext {
 public:
  /// Makes the device current on this thread, and puts back what was there.
  class Scope {
   public:
    explicit Scope(Device& device) noexcept : device_(device), saved_(device.enter()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { device_.leave(saved_); }

   private:
    Device& device_;
    int saved_;
  };

  [[nodiscard]] const DeviceInfo& info() const noexcept { return info_; }
  void set_reason(std::string reason) { info_.reason = std::move(reason); }

  /// `priority` is as in RunOptions.
  virtual std::unique_ptr<OwnedStream> create_stream(const std::string& name, int priority) = 0;
  virtual std::unique_ptr<Event> create_event(bool timed) = 0;

  /// Aligned to 256 bytes and ready for any stream. Drop it only when no work uses it; dropping
  /// never waits for the device. Throws kOutOfMemory, with the bytes asked for and free.
  virtual std::shared_ptr<void> allocate(std::size_t size_bytes, Memory memory) = 0;
  [[nodiscard]] virtual std::size_t free_bytes() = 0;
  /// Returns dropped memory to the system. That may wait for the device: call it when idle.
  virtual void trim() noexcept {}
  [[nodiscard]] virtual bool is_pinned(const void* address) = 0;
  /// Each side is device or pinned memory.
  virtual void copy(void* to, const void* from, std::size_t size_bytes, Stream stream) = 0;

  // See Launcher for these three. Drop their results inside a Scope.
  virtual std::shared_ptr<void> open_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                            std::size_t size_bytes) = 0;
  virtual std::shared_ptr<void> pin(void* address, std::size_t size_bytes) = 0;
  virtual std::unique_ptr<Event> open_event(const IpcHandle& handle) = 0;

  /// Runs none of the work. `stream` must be idle, and is usable afterwards even if this throws.
  virtual std::unique_ptr<Recording> record(const RecordingScript& script, Stream stream) = 0;

  /// Throws if a launch that this thread made since the last call was refused.
  virtual void check_launches() {}
  /// Throws if the caller is capturing their stream: one of ours that met it would be captured too.
  virtual void require_live(Stream /*callers*/) {}

  /// Ranges for a profiler. Use them only if one is attached, to save making the names.
  [[nodiscard]] virtual bool profiler_attached() const noexcept { return false; }
  virtual std::uint64_t begin_range(const std::string& /*name*/) noexcept { return 0; }
  virtual void end_range(std::uint64_t /*range*/) noexcept {}
  /// These nest on the calling thread, and claim the launches made inside them.
  virtual void push_range(const std::string& /*name*/) noexcept {}
  virtual void pop_range() noexcept {}

 protected:
  explicit Device(DeviceInfo info) : info_(std::move(info)) {}

  virtual int enter() noexcept { return 0; }
  virtual void leave(int /*saved*/) noexcept {}
  /// Lets a destructor release what operations share while it still has a Scope.
  void drop_shared() noexcept;

 private:
  std::shared_ptr<void> find_shared(std::type_index type,
                                    const std::function<std::shared_ptr<void>()>& make) final;

  DeviceInfo info_;
  std::recursive_mutex shared_mutex_;
  std::map<std::type_index, std::shared_ptr<void>> shared_;  // Under shared_mutex_.
};

/// Opens "auto", "cpu" or "cuda:N". Throws kNoDevice, kInvalidArgument, or after a fork
/// kUnsupported.
std::unique_ptr<Device> open_device(const std::string& name);

/// The error for a failed allocation.
Error out_of_memory(std::string_view where, std::size_t asked_bytes, std::size_t free_bytes);

/// Names the calling thread for debuggers and profilers.
void name_thread(const std::string& name) noexcept;

}  // namespace launcher::device
