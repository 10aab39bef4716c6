// The half of Graph that deals with tasks.
#include "graph/tasks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "graph/meaning.hpp"
#include "graph/refuse.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using graph::Buffer;
using graph::refuse;
using graph::Storage;
using graph::Structure;
using graph::Task;
using graph::TaskKind;

void check_task(const Structure& structure, TaskId task) {
  if (index_of(task) >= structure.tasks.size()) {
    refuse("task #{} is not of this graph", index_of(task));
  }
}

TaskId append(Structure& structure, Task task) {
  for (const BufferId id : task.writes) {
    structure.buffers[index_of(structure.buffer(id).root)].written = true;
  }
  structure.tasks.push_back(std::move(task));
  return static_cast<TaskId>(structure.tasks.size() - 1);
}

// Gives the structure the function and the meaning, if `check` accepts the task.
template <typename Check>
Task make_function_task(Structure& structure, TaskSpec spec, TaskFunction function,
                        const Check& check) {
  Task task{.id = std::move(spec.id),
            .reads = std::move(spec.reads),
            .writes = std::move(spec.writes),
            .after = std::move(spec.after),
            .traits = spec.traits,
            .notify = spec.notify,
            .function = static_cast<std::uint32_t>(structure.functions.size())};
  if (!function) refuse("its function is empty");
  check(structure, task);
  if (spec.pointwise) {
    if (!graph::is_opaque(spec.meaning)) refuse("give it a formula or a meaning, not both");
    spec.meaning = std::move(*spec.pointwise);
  }
  graph::complete(spec.meaning);
  graph::check_within(structure, task, spec.meaning);
  if (!graph::is_opaque(spec.meaning)) {
    task.meaning = static_cast<std::uint32_t>(structure.meanings.size());
    structure.meanings.push_back(std::move(spec.meaning));
  }
  structure.functions.push_back(std::move(function));
  return task;
}

TaskId append_function(Graph& owner, TaskSpec spec, TaskFunction function, TaskKind kind) {
  Structure& structure = graph::Access::edit(owner);
  const std::string id = spec.id;
  Task task;
  try {
    task = make_function_task(structure, std::move(spec), std::move(function), graph::check_uses);
  } catch (...) {
    graph::blame_new_task(owner, id, kind == TaskKind::kHost ? "host" : "function");
  }
  task.kind = kind;
  return append(structure, std::move(task));
}

void check_alternative(const Structure& structure, const Task& task) {
  for (const BufferId id : task.reads) static_cast<void>(structure.usable(id));
  for (const BufferId id : task.writes) {
    const Buffer& root = structure.buffer(structure.usable(id).root);
    if (root.storage == Storage::kTemporary || root.written) continue;
    refuse("it writes {}, which no task does", quote(structure.buffer_name(id)));
  }
}

void check_fields(const Operation& operation, const Value::Object& fields) {
  for (const auto& field : fields) {
    if (find(fields, field.first) != &field.second) {
      refuse("field {} is given twice", quote(field.first));
    }
    if (std::ranges::find(operation.fields, field.first) != operation.fields.end()) continue;
    const std::vector<std::string_view> known(operation.fields.begin(), operation.fields.end());
    refuse("{} has no field {}{}", operation.name, quote(field.first),
           suggestion(field.first, known));
  }
}

// Whether an output is also an input. A kernel cannot be right on ranges that partly overlap.
bool is_in_place(const Structure& structure, const Task& task) {
  bool in_place = false;
  for (const BufferId written : task.writes) {
    const Buffer& out = structure.buffer(written);
    for (const BufferId read : task.reads) {
      const Buffer& in = structure.buffer(read);
      if (in.root != out.root || in.offset_bytes >= out.offset_bytes + out.size_bytes ||
          out.offset_bytes >= in.offset_bytes + in.size_bytes) {
        continue;
      }
      if (in.offset_bytes != out.offset_bytes || in.size_bytes != out.size_bytes ||
          size_of(in.type.dtype) != size_of(out.type.dtype)) {
        refuse("its output {} partly overlaps its input {}", quote(structure.buffer_name(written)),
               quote(structure.buffer_name(read)));
      }
      in_place = true;
    }
  }
  return in_place;
}

void check_memory(const Structure& structure, std::span<const BufferId> buffers, bool on_host,
                  std::string_view op) {
  for (const BufferId id : buffers) {
    if ((structure.buffer(id).memory != Memory::kDevice) == on_host) continue;
    refuse(
        "{} needs {} in {} memory; \"upload\" copies from the host to the device, and "
        "\"download\" back",
        op, quote(structure.buffer_name(id)), on_host ? "host" : "device");
  }
}

// The buffers that the call adds. Those that exist must have the inferred types.
std::vector<Buffer> new_outputs(const Structure& structure, const OpSpec& spec,
                                const std::vector<TensorType>& types) {
  if (spec.out.size() != types.size()) {
    refuse("{} has {} output{}, not {}", spec.op, types.size(), types.size() == 1 ? "" : "s",
           spec.out.size());
  }
  std::vector<Buffer> added;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (const auto* id = std::get_if<BufferId>(&spec.out[i])) {
      if (structure.buffer(*id).type == types[i]) continue;
      refuse("{} gives {}, but {} is {}", spec.op, to_string(types[i]),
             quote(structure.buffer_name(*id)), to_string(structure.buffer(*id).type));
    }
    const auto& name = std::get<std::string>(spec.out[i]);
    if (!name.empty() && std::ranges::find(added, name, &Buffer::name) != added.end()) {
      refuse("it writes {} twice", quote(name));
    }
    const Memory memory = spec.op == "download" ? Memory::kHost : Memory::kDevice;
    added.push_back(graph::make_buffer(structure, name, types[i], memory, Storage::kTemporary));
  }
  return added;
}

std::uint32_t intern(Structure& structure, graph::Call call) {
  const std::size_t key = graph::hash(call);
  const auto [first, last] = structure.calls_by_hash.equal_range(key);
  for (auto entry = first; entry != last; ++entry) {
    if (structure.calls[entry->second] == call) return entry->second;
  }
  const auto index = static_cast<std::uint32_t>(structure.calls.size());
  structure.calls.push_back(std::move(call));
  structure.calls_by_hash.emplace(key, index);
  return index;
}

// Fills in `task` with the buffers that exist, and gives the call as infer() wants it.
OpCall gather(const Structure& structure, OpSpec& spec, Task& task) {
  OpCall call{.fields = std::move(spec.fields)};
  call.inputs.reserve(spec.in.size());
  for (const Operand& operand : spec.in) {
    if (const auto* id = std::get_if<BufferId>(&operand.value)) {
      call.inputs.emplace_back(structure.checked(*id).type);
      task.reads.push_back(*id);
    } else if (const auto* whole = std::get_if<std::int64_t>(&operand.value)) {
      call.inputs.emplace_back(*whole);
    } else {
      call.inputs.emplace_back(std::get<double>(operand.value));
    }
  }
  for (const Destination& destination : spec.out) {
    if (const auto* id = std::get_if<BufferId>(&destination)) {
      call.outputs.push_back(structure.checked(*id).type);
      task.writes.push_back(*id);
    }
  }
  return call;
}

}  // namespace

void graph::check_uses(const Structure& structure, const Task& task) {
  for (const BufferId id : task.reads) {
    const Buffer& root = structure.buffer(structure.usable(id).root);
    if (root.storage == Storage::kTemporary && !root.written) {
      refuse("it reads {} before any task writes it", quote(structure.buffer_name(id)));
    }
  }
  for (const BufferId id : task.writes) static_cast<void>(structure.usable(id));
  for (const TaskId earlier : task.after) check_task(structure, earlier);
}

std::string_view graph::why_unrecordable(const Structure& structure, const Task& task) {
  if (task.kind == TaskKind::kHost) return "runs on the host";
  if (task.notify) return "has notify set";
  if (task.kind == TaskKind::kDevice) {
    if (task.traits.replayable) return "";
    return task.control == kNone
               ? "is not declared replayable"
               : "needs the host, for its condition, a task of its body or long rounds";
  }
  const bool pageable = structure.buffer(task.reads[0]).memory == Memory::kHost ||
                        structure.buffer(task.writes[0]).memory == Memory::kHost;
  return pageable ? "copies pageable memory" : "";
}

void graph::blame_new_task(const Graph& graph, const std::string& id, std::string_view op) {
  const Error error = current_error(ErrorCode::kInvalidDag);
  const std::string name = id.empty() ? fmt::format("{}#{}", op, graph.task_count()) : id;
  throw Error(error.code(), fmt::format("task {}: {}", quote(name), error.what()));
}

TaskId graph::add_call(Graph& graph, std::shared_ptr<const Operation> operation, OpSpec spec) {
  Structure& structure = Access::edit(graph);
  Task task{.id = std::move(spec.id), .after = std::move(spec.after), .notify = spec.notify};
  Call call{std::move(operation)};
  std::vector<Buffer> added;
  try {
    check_fields(*call.operation, spec.fields);
    call.arguments = gather(structure, spec, task);
    check_uses(structure, task);
    if (is_in_place(structure, task)) call.arguments.fields.emplace_back("in_place", true);

    OpSignature signature = call.operation->infer(call.arguments);
    if (spec.out.empty()) spec.out.resize(signature.outputs.size(), std::string());
    added = new_outputs(structure, spec, signature.outputs);
    call.arguments.outputs = std::move(signature.outputs);
    task.traits = signature.traits;

    if (spec.op == "upload" || spec.op == "download") task.kind = TaskKind::kTransfer;
    if (spec.op != "delay") check_memory(structure, task.reads, spec.op == "upload", spec.op);
    check_memory(structure, task.writes, spec.op == "download", spec.op);
  } catch (...) {
    blame_new_task(graph, task.id, spec.op);
  }

  task.writes.clear();
  auto next = added.begin();
  for (const Destination& destination : spec.out) {
    const auto* id = std::get_if<BufferId>(&destination);
    task.writes.push_back(id != nullptr ? *id
                                        : Access::append(graph, std::move(*next++), Temporary{}));
  }
  task.call = intern(structure, std::move(call));
  return launcher::append(structure, std::move(task));
}

TaskId Graph::add_op(OpSpec spec) {
  std::shared_ptr<const Operation> operation;
  try {
    operation = registry_.find(spec.op);
  } catch (...) {
    graph::blame_new_task(*this, spec.id, spec.op);
  }
  return graph::add_call(*this, std::move(operation), std::move(spec));
}

BufferId Graph::op(std::string name, std::vector<Operand> in, Value::Object fields) {
  const TaskId task = add_op({.op = std::move(name),
                              .in = std::move(in),
                              .out = {std::string()},
                              .fields = std::move(fields)});
  return writes(task).front();
}

TaskId Graph::add_function(TaskSpec spec, TaskFunction function) {
  return append_function(*this, std::move(spec), std::move(function), TaskKind::kDevice);
}

TaskId Graph::add_host_task(TaskSpec spec, TaskFunction function) {
  return append_function(*this, std::move(spec), std::move(function), TaskKind::kHost);
}

void Graph::add_alternative(Alternative kind, TaskSpec spec, TaskFunction function) {
  Structure& structure = graph::Access::edit(*this);
  if (structure.tasks.empty()) refuse("an alternative needs a task to stand for");
  const auto task = static_cast<TaskId>(structure.tasks.size() - 1);
  try {
    if (!structure.offers.empty() && structure.offers.back().instead_of == index_of(task) &&
        structure.offers.back().kind != kind) {
      refuse("that has one of another kind");
    }
    structure.offers.push_back(
        {static_cast<std::uint32_t>(task), kind,
         make_function_task(structure, std::move(spec), std::move(function), check_alternative)});
  } catch (const Error& error) {
    refuse("an alternative to task {}: {}", quote(task_name(task)), error.what());
  }
}

TaskId Graph::upload(BufferId from, BufferId to, std::string id) {
  return add_op({.id = std::move(id), .op = "upload", .in = {from}, .out = {to}});
}

TaskId Graph::download(BufferId from, BufferId to, std::string id) {
  return add_op({.id = std::move(id), .op = "download", .in = {from}, .out = {to}});
}

std::size_t Graph::task_count() const noexcept { return structure_->tasks.size(); }

std::string Graph::task_name(TaskId task) const {
  check_task(*structure_, task);
  return structure_->task_name(index_of(task));
}

const std::vector<BufferId>& Graph::writes(TaskId task) const {
  check_task(*structure_, task);
  return structure_->tasks[index_of(task)].writes;
}

}  // namespace launcher
