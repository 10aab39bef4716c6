#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

struct CUstream_st;

namespace launcher {

/// A buffer of one Graph. They count from 0 in the order added.
enum class BufferId : std::uint32_t {};
/// A task of one Graph. They count from 0 in the order added.
enum class TaskId : std::uint32_t {};

constexpr std::size_t index_of(BufferId id) noexcept { return static_cast<std::size_t>(id); }
constexpr std::size_t index_of(TaskId id) noexcept { return static_cast<std::size_t>(id); }

enum class DeviceKind : std::uint8_t { kCpu, kCuda };

/// A stream of the CPU device: functions run in order, on a thread of the stream's own.
class CpuQueue {
 public:
  CpuQueue() = default;
  CpuQueue(const CpuQueue&) = delete;
  CpuQueue& operator=(const CpuQueue&) = delete;
  virtual ~CpuQueue() = default;

  virtual void push(std::function<void()> work) = 0;
};

/// A borrowed stream of either device. It converts from and to cudaStream_t.
class Stream {
 public:
  Stream(CUstream_st* stream) noexcept : cuda_(stream) {}
  explicit Stream(CpuQueue& queue) noexcept : cpu_(&queue) {}

  [[nodiscard]] DeviceKind kind() const noexcept {
    return cpu_ != nullptr ? DeviceKind::kCpu : DeviceKind::kCuda;
  }

  /// Throws kUnsupported on the CPU device.
  operator CUstream_st*() const {
    require(DeviceKind::kCuda);
    return cuda_;
  }

  /// Throws kUnsupported on a GPU.
  [[nodiscard]] CpuQueue& cpu() const {
    require(DeviceKind::kCpu);
    return *cpu_;
  }

  /// The CPU device's kernel launch: returns at once, and `work` runs later, in stream order.
  /// If `work` throws, the whole job fails, as after a fault on a GPU.
  void enqueue(std::function<void()> work) const { cpu().push(std::move(work)); }

 private:
  void require(DeviceKind wanted) const;

  CUstream_st* cuda_ = nullptr;
  CpuQueue* cpu_ = nullptr;
};

/// What a task is given for one launch. It is valid during the call only: copy pointers out of it.
struct TaskContext {
  /// Enqueue all work here, and do not wait for it. No other thread uses it during the call.
  Stream stream;
  /// Names `stream` among the launcher's streams, from 0: a key for per-stream library handles.
  int stream_index = 0;
  /// The calling worker, from 0, or -1 on any other thread.
  int worker = -1;
  /// Launch the task's first kernel with programmatic stream serialization. It is only ever set
  /// for a task that declared early_launch.
  bool early_launch = false;
  /// Device memory of the size that the operation asked for, private to this launch.
  void* scratch = nullptr;
  std::span<const BufferId> reads;
  std::span<const BufferId> writes;
  /// This run's address of every buffer, by index_of(id).
  std::span<void* const> addresses;

  /// Throws kTaskFailed if the task neither reads nor writes `buffer`.
  template <typename T = void>
  [[nodiscard]] T* data(BufferId buffer) const {
    return static_cast<T*>(declared_address(buffer));
  }
  /// The i-th buffer read. An operation's number operands are not counted.
  template <typename T = void>
  [[nodiscard]] const T* in(std::size_t i) const {
    return static_cast<const T*>(addresses[index_of(reads[i])]);
  }
  /// The i-th buffer written.
  template <typename T = void>
  [[nodiscard]] T* out(std::size_t i = 0) const {
    return static_cast<T*>(addresses[index_of(writes[i])]);
  }

  [[nodiscard]] void* declared_address(BufferId buffer) const;
};

/// Enqueues a task's work. Throwing fails the task and skips its dependents. Runs of one program
/// may overlap, so it may be called from several threads at once.
using TaskFunction = std::function<void(const TaskContext&)>;

/// What the launcher may assume of a task.
struct TaskTraits {
  /// The function only enqueues work, the same each time for the same addresses, so one call may
  /// be recorded and stand for later runs.
  bool replayable = false;
  /// The first kernel calls cudaGridDependencySynchronize() in every thread before it touches
  /// memory, and the function obeys TaskContext::early_launch.
  bool early_launch = false;
  /// A guess at the time on the device, used until it has been measured. 0 means unknown.
  float cost_us = 0;

  bool operator==(const TaskTraits&) const = default;
};

}  // namespace launcher
