#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "launcher/array.hpp"
#include "launcher/error.hpp"
#include "launcher/hooks.hpp"
#include "launcher/meaning.hpp"
#include "launcher/operation.hpp"
#include "launcher/pointwise.hpp"
#include "launcher/task.hpp"
#include "launcher/value.hpp"

namespace launcher {

/// Where a buffer lives. Host memory is pageable; pinned memory is host memory that the device
/// copies to and from directly.
enum class Memory : std::uint8_t { kDevice, kHost, kPinned };

/// Every element is `value`.
struct Fill {
  std::variant<std::int64_t, double> value = std::int64_t{0};
  bool operator==(const Fill&) const = default;
};
/// Standard normal values times `scale`, the same on every device.
struct Random {
  std::uint64_t seed = 0;
  double scale = 1;
  bool operator==(const Random&) const = default;
};
/// No contents: a task writes the buffer before any reads it. Unless it is an output, it shares
/// storage with other such buffers whose lifetimes do not overlap.
struct Temporary {};
/// The caller's memory, used in place. A null address must be given later, in RunOptions::bind.
struct External {
  void* address = nullptr;
};
/// What a buffer holds at the start of every run.
using Contents = std::variant<Fill, Random, Array, Temporary, External>;

struct BufferSpec {
  /// Unique in the graph. If empty, the buffer is called "#N", by its position.
  std::string name;
  TensorType type;
  Contents contents;
  Memory memory = Memory::kDevice;
};

/// A task that is a function. A buffer that is changed in place goes in both lists.
struct TaskSpec {
  /// Shown in events and messages. If empty, the task is called "OP#N", by its position.
  std::string id;
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  std::vector<TaskId> after;
  /// Send the task's event as soon as it finishes, not with a batch.
  bool notify = false;
  TaskTraits traits;
  /// Says that the function does this and nothing else, which lets it be fused.
  std::optional<Pointwise> pointwise;
  /// The same promise for any kind of work. Give at most one of the two.
  Meaning meaning;
};

/// How an alternative differs from the task that it stands for. Each kind has a pass of its own.
enum class Alternative : std::uint8_t {
  kOtherLayout,  ///< It keeps arrays in another order, in temporaries of its own.
  kSpelledOut,   ///< It is made of simple tasks, which can be fused with their neighbours.
};

/// A buffer or a number.
struct Operand {
  Operand(BufferId buffer) : value(buffer) {}
  template <std::integral T>
  Operand(T number) : value(static_cast<std::int64_t>(number)) {}
  Operand(double number) : value(number) {}

  std::variant<BufferId, std::int64_t, double> value;
};

/// An existing buffer, or the name (maybe empty) for a new temporary of the inferred type.
using Destination = std::variant<BufferId, std::string>;

/// A task that is a named operation.
struct OpSpec {
  std::string id;
  std::string op;
  std::vector<Operand> in;
  /// If empty, each output goes to a new, unnamed temporary.
  std::vector<Destination> out;
  Value::Object fields;
  std::vector<TaskId> after;
  bool notify = false;
};

/// What a `while`, an `if` or a `repeat` has in common with any other task.
struct ControlSpec {
  std::string id;
  std::vector<TaskId> after;
  bool notify = false;
};

/// Adds the tasks of a loop or a branch to the graph, in the usual ways. It is called once, at
/// once. The temporaries and the TaskIds that it gets are its own, and end when it returns.
using Body = std::function<void()>;

namespace graph {
struct Structure;
struct Access;
}  // namespace graph

/// Buffers, and tasks over them. The result of a run is that of the tasks one at a time, in the
/// order added; whatever their reads, writes and `after` leave independent may run at once.
///
/// Each call checks its arguments, throws kInvalidDag if they are wrong and then changes nothing.
/// Copies are cheap and independent. One thread at a time may change a graph.
class Graph {
 public:
  explicit Graph(Registry registry = {});

  BufferId add_buffer(BufferSpec spec);
  /// A float32 device buffer.
  BufferId buffer(Shape shape, Contents contents = {});
  /// A device buffer that starts as a copy of `array`.
  BufferId buffer(const Array& array);
  /// The caller's own memory, which must outlive every job that uses it.
  template <typename T>
  BufferId wrap(T* address, Shape shape, Memory memory = Memory::kDevice) {
    return add_buffer({{}, {std::move(shape), dtype_of<T>()}, External{address}, memory});
  }
  /// Part of `base`. Tasks on views of one buffer are ordered only where their bytes overlap.
  BufferId view(BufferId base, std::size_t offset_bytes, TensorType type);
  /// New data for the same structure, which keeps its cached plan. A temporary or external
  /// buffer cannot become another kind, nor the reverse.
  void set_contents(BufferId buffer, Contents contents);

  TaskId add_op(OpSpec spec);
  /// Adds an operation with one output, and returns that new buffer.
  BufferId op(std::string name, std::vector<Operand> in, Value::Object fields = {});

  /// Adds a function that enqueues work on TaskContext::stream.
  template <std::invocable<const TaskContext&> Function>
  TaskId add_task(TaskSpec spec, Function function) {
#ifdef __CUDACC__
    // The caller's copy of the CUDA runtime may not be ours, and only it knows of a refused launch.
    return add_function(
        std::move(spec), [function = std::move(function)](const TaskContext& context) mutable {
          const bool on_gpu = context.stream.kind() == DeviceKind::kCuda;
          if (on_gpu) static_cast<void>(cudaGetLastError());
          function(context);
          if (const cudaError_t status = on_gpu ? cudaGetLastError() : cudaSuccess) {
            throw Error(ErrorCode::kTaskFailed, cudaGetErrorString(status));
          }
        });
#else
    return add_function(std::move(spec), std::move(function));
#endif
  }
  /// Adds a function that runs on a host thread once its inputs are complete, beside device work.
  /// It may block. It must not use TaskContext::stream.
  TaskId add_host_task(TaskSpec spec, TaskFunction function);

  /// Offers a function to run instead of the task that was added last, after any that were offered
  /// for that before. It takes the task's `after` and `notify`. A run has all the alternatives of
  /// a kind or none, as fusion decides, so the two ways must differ only in temporaries. One inside
  /// a loop or a branch is never taken.
  void add_alternative(Alternative kind, TaskSpec spec, TaskFunction function);

  /// Copies a host or pinned buffer to a device buffer of the same type: the `upload` operation.
  TaskId upload(BufferId from, BufferId to, std::string id = {});
  /// The reverse: the `download` operation.
  TaskId download(BufferId from, BufferId to, std::string id = {});

  // Each of these is one task to those around it, and they may nest. A condition is a buffer of one
  // element of any type, which holds if it is not zero. If a body throws, no task is added.

  /// Runs `body` for as long as `condition` holds before a round. If it still does after
  /// `max_rounds`, the job fails.
  TaskId add_while(BufferId condition, std::int64_t max_rounds, const Body& body,
                   ControlSpec spec = {});
  TaskId add_repeat(std::int64_t times, const Body& body, ControlSpec spec = {});
  /// Either body may be empty.
  TaskId add_if(BufferId condition, const Body& then, const Body& otherwise = {},
                ControlSpec spec = {});

  /// Copies `buffer` to JobResult::outputs after each run, under `name` or else its own.
  void output(BufferId buffer, std::string name = {});

  /// A graph with hooks shares its cached plan with no other.
  void set_hooks(Hooks hooks);

  void set_name(std::string name);
  [[nodiscard]] const std::string& name() const noexcept;
  [[nodiscard]] std::size_t task_count() const noexcept;
  [[nodiscard]] std::size_t buffer_count() const noexcept;
  [[nodiscard]] std::string task_name(TaskId task) const;
  [[nodiscard]] std::string buffer_name(BufferId buffer) const;
  [[nodiscard]] const TensorType& type(BufferId buffer) const;
  [[nodiscard]] const std::vector<BufferId>& writes(TaskId task) const;
  [[nodiscard]] std::optional<BufferId> find_buffer(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> output_names() const;

 private:
  friend struct graph::Access;

  TaskId add_function(TaskSpec spec, TaskFunction function);

  Registry registry_;
  std::string name_;
  // Both are shared with copies and prepared programs, and copied before a change.
  std::shared_ptr<graph::Structure> structure_;
  std::shared_ptr<std::vector<Contents>> contents_;
};

}  // namespace launcher
