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
  /// For a function, an index into Structure::formulas, or kNone.
  std::uint32_t formula = kNone;

  bool operator==(const Task&) const = default;
};

/// An operation with its types and fields, shared by every task that makes the same call.
struct Call {
  std::shared_ptr<const Operation> operation;
  OpCall arguments;

  /// Numbers compare by their bits: 0.0 is not -0.0.
  bool operator==(const Call& other) const;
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
  std::vector<Pointwise> formulas;
  std::vector<Output> outputs;
  /// Null if there are none.
  std::shared_ptr<const Hooks> hooks;
  /// If this is the fused form of a structure, that one; else null. The two have the same buffers
  /// at the same positions, and the same outputs.
  std::shared_ptr<const Structure> origin;
  /// With an origin: for each task, the origin's tasks that it stands for, in order.
  Adjacency stands_for;
  NameIndex buffers_by_name;
  std::unordered_map<std::string, BufferId> outputs_by_name;
  std::unordered_multimap<std::size_t, std::uint32_t> calls_by_hash;
  /// The size of the device code that each of its `kernel` operations holds.
  std::unordered_map<const Operation*, std::size_t> code_bytes;

  [[nodiscard]] const Buffer& buffer(BufferId id) const { return buffers[index_of(id)]; }
  [[nodiscard]] const Buffer& root(BufferId id) const { return buffer(buffer(id).root); }
  /// Throws kInvalidDag if `id` is not of this graph.
  [[nodiscard]] const Buffer& checked(BufferId id) const;
  [[nodiscard]] std::string_view op_name(std::size_t task) const;
  [[nodiscard]] std::string task_name(std::size_t task) const;
  [[nodiscard]] std::string buffer_name(BufferId id) const;
};

/// Checks a new buffer without adding it. Throws kInvalidDag.
Buffer make_buffer(const Structure& structure, std::string name, TensorType type, Memory memory,
                   Storage storage);

/// Throws kInvalidDag unless the formula has a result and stays within the task's buffers.
void check_formula(const Structure& structure, const Task& task, const Pointwise& formula);

/// Functions cannot be compared, so a structure that holds any is the same only as itself.
bool same(const Structure& a, const Structure& b);
std::size_t hash(const Structure& structure);
std::size_t hash(const Call& call);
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
  static BufferId append(Graph& graph, Buffer buffer, Contents contents);
};

}  // namespace launcher::graph
