#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/adjacency.hpp"
#include "graph/name_index.hpp"
#include "launcher/graph.hpp"

namespace launcher::graph {

inline constexpr std::uint32_t kNone = UINT32_MAX;
/// A cancel cannot end a recording or one of its rounds, so none is made that is known to be
/// longer.
inline constexpr float kMaxRecordedUs = 400'000;

/// Who provides a buffer's bytes.
enum class Storage : std::uint8_t { kDeclared, kTemporary, kExternal, kView };

struct Buffer {
  std::string name;
  TensorType type;
  std::size_t size_bytes = 0;
  Memory memory = Memory::kDevice;
  Storage storage = Storage::kDeclared;
  /// The buffer that owns the bytes: itself, unless it is a view.
  BufferId root{};
  std::size_t offset_bytes = 0;
  /// Whether some task writes it, or a view of it. Kept for roots only.
  bool written = false;
  bool has_views = false;
  /// A body made it for its own use, and has ended. No task here may use it.
  bool is_ended = false;

  bool operator==(const Buffer&) const = default;
};

enum class TaskKind : std::uint8_t {
  kDevice,    ///< Enqueues work on a stream.
  kHost,      ///< Runs on a host thread once its stream has drained.
  kTransfer,  ///< Copies reads[0] to writes[0], between host and device memory.
};

struct Task {
  std::string id;
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  std::vector<TaskId> after;
  TaskTraits traits;
  TaskKind kind = TaskKind::kDevice;
  bool notify = false;
  /// An index into Structure::calls, or kNone.
  std::uint32_t call = kNone;
  /// An index into Structure::functions, or kNone.
  std::uint32_t function = kNone;
  /// For a function, an index into Structure::meanings, or kNone.
  std::uint32_t meaning = kNone;
  /// For a `while`, `if` or `repeat`, an index into Structure::controls; else kNone. Such a task
  /// has a call of its own, and reads all that it may write.
  std::uint32_t control = kNone;

  bool operator==(const Task&) const = default;
};

/// An operation with its types and fields, shared by every task that makes the same call.
struct Call {
  std::shared_ptr<const Operation> operation;
  OpCall arguments;

  /// Numbers compare by their bits: 0.0 is not -0.0.
  bool operator==(const Call& other) const;
};

/// The tasks that a loop or a branch runs: a graph of their own.
struct Nested {
  std::shared_ptr<const Structure> structure;
  /// For each of its external buffers in turn, the one that it is in the graph around it.
  std::vector<BufferId> imports;

  bool operator==(const Nested& other) const;
};

struct Control {
  enum class Kind : std::uint8_t { kWhile, kIf, kRepeat };

  Kind kind = Kind::kWhile;
  /// Not for a `repeat`.
  std::optional<BufferId> condition;
  /// Its `max_rounds` or `times`.
  std::int64_t limit = 0;
  /// One; an `if` has `then` and `else`.
  std::vector<Nested> bodies;

  [[nodiscard]] bool is_loop() const noexcept { return kind != Kind::kIf; }
  bool operator==(const Control&) const = default;
};

/// One of the tasks that may together stand for another.
struct Offer {
  std::uint32_t instead_of = 0;
  Alternative kind{};
  Task task;
};

struct Output {
  std::string name;
  BufferId buffer{};

  bool operator==(const Output&) const = default;
};

/// All of a graph but its data: what a plan depends on. Tasks are in the order of their meaning.
struct Structure {
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<Call> calls;
  std::vector<TaskFunction> functions;
  std::vector<Meaning> meanings;
  std::vector<Control> controls;
  std::vector<Output> outputs;
  /// Only in the structure that the user built. Buffer::written leaves them out.
  std::vector<Offer> offers;
  /// Null if there are none.
  std::shared_ptr<const Hooks> hooks;
  /// If passes made this, the structure that the user built; else null. Its buffers come first
  /// here, at the same positions, and its outputs are the same.
  std::shared_ptr<const Structure> origin;
  /// With an origin: for each task, the origin's tasks that it does some work of, ascending.
  Adjacency stands_for;
  /// Those of them that are finished when it is. Each of the origin's tasks is in one row.
  Adjacency completes;
  NameIndex buffers_by_name;
  std::unordered_map<std::string, BufferId> outputs_by_name;
  std::unordered_multimap<std::size_t, std::uint32_t> calls_by_hash;
  /// The size of the device code that each of its `kernel` operations holds.
  std::unordered_map<const Operation*, std::size_t> code_bytes;

  /// The structure that the user built.
  [[nodiscard]] const Structure& as_written() const { return origin ? *origin : *this; }
  [[nodiscard]] const Buffer& buffer(BufferId id) const { return buffers[index_of(id)]; }
  [[nodiscard]] const Buffer& root(BufferId id) const { return buffer(buffer(id).root); }
  /// Throws kInvalidDag if `id` is not of this graph.
  [[nodiscard]] const Buffer& checked(BufferId id) const;
  /// The same, and for one that only a body could use.
  [[nodiscard]] const Buffer& usable(BufferId id) const;
  [[nodiscard]] std::string_view op_name(std::size_t task) const;
  [[nodiscard]] std::string task_name(std::size_t task) const;
  [[nodiscard]] std::string buffer_name(BufferId id) const;
};

/// Checks a new buffer without adding it. Throws kInvalidDag.
Buffer make_buffer(const Structure& structure, std::string name, TensorType type, Memory memory,
                   Storage storage);

/// Functions cannot be compared, so a structure that holds any is the same only as itself.
bool same(const Structure& a, const Structure& b);
std::size_t hash(const Structure& structure);
std::size_t hash(const Call& call);
/// Equal in every process for graphs that look alike. Of a function it sees only the type, so
/// nothing but speed may rest on it.
std::uint64_t fingerprint(const Structure& structure);
/// About what it takes of the host's memory, apart from its origin.
std::size_t host_bytes(const Structure& structure);

/// The object, first copied if anything else holds it.
template <typename T>
T& unshared(std::shared_ptr<T>& object) {
  // Unlike a bare use_count(), taking a reference orders us after another thread's last use.
  if (std::shared_ptr<T>(object).use_count() > 2) object = std::make_shared<T>(*object);
  return *object;
}

/// The other layers' way into a Graph.
struct Access {
  static std::shared_ptr<const Structure> structure(const Graph& graph) { return graph.structure_; }
  static std::shared_ptr<const std::vector<Contents>> contents(const Graph& graph) {
    return graph.contents_;
  }
  /// The structure, first copied if it is shared.
  static Structure& edit(Graph& graph);
  /// A graph to look at, with no data.
  static Graph show(const Graph& around, const Structure& body);
  static BufferId append(Graph& graph, Buffer buffer, Contents contents);
};

}  // namespace launcher::graph
