#include "graph/structure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>

namespace launcher::graph {
namespace {

void mix(std::size_t& seed, std::size_t value) {
  seed = (std::rotl(seed, 23) ^ value) * 0x9e3779b97f4a7c15U;
}

void mix(std::size_t& seed, std::string_view text) {
  mix(seed, std::hash<std::string_view>{}(text));
}

void mix(std::size_t& seed, const TensorType& type) {
  mix(seed, static_cast<std::size_t>(type.dtype));
  for (const std::int64_t extent : type.shape) mix(seed, static_cast<std::size_t>(extent));
}

void mix_value(std::size_t& seed, const Value& value) {
  if (value.is_number()) {
    mix(seed, std::bit_cast<std::size_t>(value.as_number()));
  } else if (value.is<bool>()) {
    mix(seed, value.as_bool() ? 1 : 0);
  } else if (value.is<std::string>()) {
    mix(seed, value.as_string());
  } else if (value.is<Value::List>()) {
    for (const Value& item : value.as_list()) mix_value(seed, item);
  } else if (value.is<Value::Object>()) {
    for (const auto& member : value.as_object()) mix_value(seed, member.second);
  }
}

void mix(std::size_t& seed, const OpCall& call) {
  for (const OpCall::Input& input : call.inputs) {
    if (const auto* type = std::get_if<TensorType>(&input)) {
      mix(seed, *type);
    } else if (const auto* number = std::get_if<double>(&input)) {
      mix(seed, std::bit_cast<std::size_t>(*number));
    } else {
      mix(seed, static_cast<std::size_t>(std::get<std::int64_t>(input)));
    }
  }
  for (const TensorType& type : call.outputs) mix(seed, type);
  for (const auto& field : call.fields) mix_value(seed, field.second);
}

template <typename Id>
void mix_ids(std::size_t& seed, const std::vector<Id>& ids) {
  mix(seed, ids.size());
  for (const Id id : ids) mix(seed, index_of(id));
}

std::size_t host_bytes(const Value& value) {
  std::size_t size_bytes = sizeof(Value::Object::value_type);
  if (value.is<std::string>()) {
    size_bytes += value.as_string().size();
  } else if (value.is<Value::List>()) {
    for (const Value& item : value.as_list()) size_bytes += host_bytes(item);
  } else if (value.is<Value::Object>()) {
    for (const auto& member : value.as_object()) size_bytes += host_bytes(member.second);
  }
  return size_bytes;
}

bool same_input(const OpCall::Input& a, const OpCall::Input& b) {
  const double* x = std::get_if<double>(&a);
  const double* y = std::get_if<double>(&b);
  return x != nullptr && y != nullptr ? Value(*x) == Value(*y) : a == b;
}

}  // namespace

bool Call::operator==(const Call& other) const {
  return operation == other.operation && arguments.outputs == other.arguments.outputs &&
         arguments.fields == other.arguments.fields &&
         std::ranges::equal(arguments.inputs, other.arguments.inputs, same_input);
}

bool Nested::operator==(const Nested& other) const {
  return imports == other.imports && same(*structure, *other.structure);
}

const Buffer& Structure::usable(BufferId id) const {
  if (!checked(id).is_ended) return buffer(id);
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("buffer #{} was made inside a loop or a branch, and ended with it; "
                          "declare it before",
                          index_of(id)));
}

const Buffer& Structure::checked(BufferId id) const {
  if (index_of(id) < buffers.size()) return buffer(id);
  throw Error(ErrorCode::kInvalidDag, fmt::format("buffer #{} is not of this graph", index_of(id)));
}

std::string_view Structure::op_name(std::size_t task) const {
  if (tasks[task].call != kNone) return calls[tasks[task].call].operation->name;
  return tasks[task].kind == TaskKind::kHost ? "host" : "function";
}

std::string Structure::task_name(std::size_t task) const {
  return tasks[task].id.empty() ? fmt::format("{}#{}", op_name(task), task) : tasks[task].id;
}

std::string Structure::buffer_name(BufferId id) const {
  return buffer(id).name.empty() ? fmt::format("#{}", index_of(id)) : buffer(id).name;
}

bool same(const Structure& a, const Structure& b) {
  return &a == &b || (a.functions.empty() && b.functions.empty() && a.hooks == b.hooks &&
                      a.tasks == b.tasks && a.buffers == b.buffers && a.calls == b.calls &&
                      a.controls == b.controls && a.outputs == b.outputs);
}

std::size_t hash(const Call& call) {
  std::size_t seed = std::hash<const Operation*>{}(call.operation.get());
  mix(seed, call.arguments);
  return seed;
}

std::size_t hash(const Structure& structure) {
  if (!structure.functions.empty()) return std::hash<const Structure*>{}(&structure);
  std::size_t seed = structure.buffers.size();
  for (const Call& call : structure.calls) mix(seed, hash(call));
  for (const Task& task : structure.tasks) {
    mix(seed, task.call);
    for (const BufferId buffer : task.reads) mix(seed, index_of(buffer));
  }
  return seed;
}

std::uint64_t fingerprint(const Structure& structure) {
  std::size_t seed = structure.tasks.size();
  for (const Buffer& buffer : structure.buffers) {
    mix(seed, buffer.type);
    mix(seed, static_cast<std::size_t>(buffer.memory));
    mix(seed, static_cast<std::size_t>(buffer.storage));
    mix(seed, index_of(buffer.root));
    mix(seed, buffer.offset_bytes);
  }
  for (const Call& call : structure.calls) {
    mix(seed, call.operation->name);
    mix(seed, call.arguments);
  }
  for (const TaskFunction& function : structure.functions) mix(seed, function.target_type().name());
  for (const Meaning& meaning : structure.meanings) mix(seed, meaning.index());
  for (const Task& task : structure.tasks) {
    mix(seed, task.id);
    mix_ids(seed, task.reads);
    mix_ids(seed, task.writes);
    mix_ids(seed, task.after);
    mix(seed, task.call);
    mix(seed, task.meaning);
    mix(seed, static_cast<std::size_t>(task.kind));
    for (const bool flag : {task.notify, task.traits.replayable, task.traits.early_launch}) {
      mix(seed, flag ? 1 : 0);
    }
  }
  for (const Offer& offer : structure.offers) mix(seed, offer.instead_of);
  for (const Control& control : structure.controls) {
    mix(seed, static_cast<std::size_t>(control.limit));
    for (const Nested& body : control.bodies) mix(seed, fingerprint(*body.structure));
  }
  for (const Output& output : structure.outputs) mix(seed, index_of(output.buffer));
  return seed;
}

std::size_t host_bytes(const Structure& structure) {
  // Each of these has a few small blocks of its own, and an entry in an index.
  constexpr std::size_t kItemBytes = 256;
  constexpr std::size_t kTypeBytes = 96;
  std::size_t size_bytes =
      kItemBytes * (structure.tasks.size() + structure.buffers.size() + structure.calls.size() +
                    structure.outputs.size() + structure.offers.size());
  for (const Task& task : structure.tasks) {
    size_bytes += task.id.size() +
                  sizeof(TaskId) * (task.reads.size() + task.writes.size() + task.after.capacity());
  }
  for (const Buffer& buffer : structure.buffers) size_bytes += buffer.name.size();
  for (const Output& output : structure.outputs) size_bytes += 2 * output.name.size();
  for (const Call& call : structure.calls) {
    size_bytes += kTypeBytes * (call.arguments.inputs.size() + call.arguments.outputs.size());
    for (const auto& field : call.arguments.fields) size_bytes += host_bytes(field.second);
  }
  for (const auto& code : structure.code_bytes) size_bytes += code.second;
  return size_bytes;
}

Structure& Access::edit(Graph& graph) { return unshared(graph.structure_); }

}  // namespace launcher::graph

void launcher::Graph::set_hooks(Hooks hooks) {
  graph::Access::edit(*this).hooks = std::make_shared<const Hooks>(std::move(hooks));
}
