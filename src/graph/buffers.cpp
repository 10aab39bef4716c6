// The half of Graph that deals with buffers and outputs.
#include <fmt/core.h>

#include <limits>

#include "graph/numbers.hpp"
#include "graph/structure.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using graph::Storage;

[[noreturn]] void refuse(const std::string& buffer, std::string_view problem) {
  throw Error(ErrorCode::kInvalidDag, buffer.empty()
                                          ? fmt::format("a new buffer: {}", problem)
                                          : fmt::format("buffer {}: {}", quote(buffer), problem));
}

std::optional<BufferId> buffer_called(const graph::Structure& structure, std::string_view name) {
  const auto found = structure.buffers_by_name.find(
      name,
      [&](std::uint32_t buffer) -> std::string_view { return structure.buffers[buffer].name; });
  return found ? std::optional(BufferId{*found}) : std::nullopt;
}

Storage storage_of(const Contents& contents) {
  if (std::holds_alternative<Temporary>(contents)) return Storage::kTemporary;
  return std::holds_alternative<External>(contents) ? Storage::kExternal : Storage::kDeclared;
}

void require_float_for_random(DType dtype) {
  if (!is_integer(dtype)) return;
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("random values need a floating-point type, not {}; make them as float32 "
                          "and use \"cast\"",
                          to_string(dtype)));
}

void check_contents(const std::string& name, const TensorType& type, const Contents& contents) {
  try {
    if (const auto* fill = std::get_if<Fill>(&contents)) {
      graph::require_storable(type.dtype, fill->value);
    } else if (const auto* random = std::get_if<Random>(&contents)) {
      require_float_for_random(type.dtype);
      graph::require_storable(type.dtype, random->scale);
    }
  } catch (const Error& error) {
    refuse(name, error.what());
  }
  if (const auto* array = std::get_if<Array>(&contents);
      array != nullptr && array->type() != type) {
    refuse(name, fmt::format("it is {}, but its contents are {}", to_string(type),
                             to_string(array->type())));
  }
}

}  // namespace

graph::Buffer graph::make_buffer(const Structure& structure, std::string name, TensorType type,
                                 Memory memory, Storage storage) {
  if (!name.empty() && buffer_called(structure, name)) refuse(name, "the name is taken");
  std::size_t size_bytes = 0;
  try {
    size_bytes = type.size_bytes();
  } catch (const Error& error) {
    refuse(name, error.what());
  }
  return {std::move(name), std::move(type), size_bytes, memory, storage};
}

BufferId graph::Access::append(Graph& graph, Buffer buffer, Contents contents) {
  Structure& structure = edit(graph);
  const auto id = static_cast<BufferId>(structure.buffers.size());
  if (buffer.storage != Storage::kView) buffer.root = id;
  if (!buffer.name.empty())
    structure.buffers_by_name.add(buffer.name, static_cast<std::uint32_t>(id));
  structure.buffers.push_back(std::move(buffer));
  unshared(graph.contents_).push_back(std::move(contents));
  return id;
}

Graph graph::Access::show(const Graph& around, const Structure& body) {
  Graph graph(around.registry_);
  Structure& structure = edit(graph) = body;
  for (std::uint32_t i = 0; i < body.buffers.size(); ++i) {
    const Buffer& buffer = body.buffers[i];
    if (!buffer.name.empty()) structure.buffers_by_name.add(buffer.name, i);
    graph.contents_->push_back(buffer.storage == Storage::kExternal ? Contents(External{})
                                                                    : Contents(Temporary{}));
  }
  return graph;
}

Graph::Graph(Registry registry)
    : registry_(std::move(registry)),
      structure_(std::make_shared<graph::Structure>()),
      contents_(std::make_shared<std::vector<Contents>>()) {}

BufferId Graph::add_buffer(BufferSpec spec) {
  graph::Buffer buffer = graph::make_buffer(*structure_, std::move(spec.name), std::move(spec.type),
                                            spec.memory, storage_of(spec.contents));
  check_contents(buffer.name, buffer.type, spec.contents);
  return graph::Access::append(*this, std::move(buffer), std::move(spec.contents));
}

BufferId Graph::buffer(Shape shape, Contents contents) {
  return add_buffer({.type = {std::move(shape)}, .contents = std::move(contents)});
}

BufferId Graph::buffer(const Array& array) {
  return add_buffer({.type = array.type(), .contents = array});
}

BufferId Graph::view(BufferId base, std::size_t offset_bytes, TensorType type) {
  const graph::Buffer& whole = structure_->usable(base);
  graph::Buffer part =
      graph::make_buffer(*structure_, {}, std::move(type), whole.memory, Storage::kView);
  if (offset_bytes > whole.size_bytes || part.size_bytes > whole.size_bytes - offset_bytes) {
    refuse(buffer_name(base), fmt::format("a view of {} bytes at offset {} does not fit in its {}",
                                          part.size_bytes, offset_bytes, whole.size_bytes));
  }
  part.root = whole.root;
  part.offset_bytes = whole.offset_bytes + offset_bytes;
  if (part.offset_bytes % size_of(part.type.dtype) != 0) {
    refuse(buffer_name(base), fmt::format("offset {} is not aligned for {}", part.offset_bytes,
                                          to_string(part.type.dtype)));
  }
  graph::Access::edit(*this).buffers[index_of(part.root)].has_views = true;
  return graph::Access::append(*this, std::move(part), Temporary{});
}

void Graph::set_contents(BufferId buffer, Contents contents) {
  const graph::Buffer& target = structure_->checked(buffer);
  if (target.storage != storage_of(contents)) {
    refuse(buffer_name(buffer),
           "new contents must be of its kind: declared values, temporary or external");
  }
  check_contents(buffer_name(buffer), target.type, contents);
  // Always a new object: the executor knows what it has loaded by this pointer's identity.
  contents_ = std::make_shared<std::vector<Contents>>(std::move(graph::unshared(contents_)));
  (*contents_)[index_of(buffer)] = std::move(contents);
}

void Graph::output(BufferId buffer, std::string name) {
  const graph::Buffer& root = structure_->buffer(structure_->usable(buffer).root);
  if (root.storage == Storage::kTemporary && !root.written) {
    refuse(buffer_name(buffer), "it cannot be an output before a task writes it");
  }
  if (name.empty()) name = buffer_name(buffer);
  if (structure_->outputs_by_name.contains(name)) {
    throw Error(ErrorCode::kInvalidDag, fmt::format("output {} is listed twice", quote(name)));
  }
  graph::Structure& structure = graph::Access::edit(*this);
  structure.outputs_by_name.emplace(name, buffer);
  structure.outputs.push_back({std::move(name), buffer});
}

void Graph::set_name(std::string name) { name_ = std::move(name); }
const std::string& Graph::name() const noexcept { return name_; }
std::size_t Graph::buffer_count() const noexcept { return structure_->buffers.size(); }
const TensorType& Graph::type(BufferId buffer) const { return structure_->checked(buffer).type; }

std::string Graph::buffer_name(BufferId buffer) const {
  static_cast<void>(structure_->checked(buffer));
  return structure_->buffer_name(buffer);
}

std::optional<BufferId> Graph::find_buffer(std::string_view name) const {
  return buffer_called(*structure_, name);
}

std::vector<std::string> Graph::output_names() const {
  std::vector<std::string> names;
  names.reserve(structure_->outputs.size());
  for (const graph::Output& entry : structure_->outputs) names.push_back(entry.name);
  return names;
}

}  // namespace launcher
