#include "ipc/service/work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "launcher/inspect.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

Error refusal(const std::string& message) { return {ErrorCode::kInvalidArgument, message}; }

/// Calls `step`, and starts what it throws with `role` and `name`.
template <typename Step>
auto about(std::string_view role, const std::string& name, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{} {}: {}", role, quote(name), error.what()));
  }
}

/// The bytes of an array of `type`, for a buffer in `memory`. `work` gets a claim on them.
std::shared_ptr<void> locate(Work& work, const Holdings& holdings, const Place& place,
                             const TensorType& type, Memory memory, bool writes) {
  const Block& block = holdings.block(place.handle);
  if (place.type && *place.type != type) {
    throw refusal(
        fmt::format("it is {}, but was given {}", to_string(type), to_string(*place.type)));
  }
  if (holdings.service().launcher().device().kind == DeviceKind::kCuda) {
    if (memory == Memory::kDevice && block.memory != Memory::kDevice) {
      throw refusal(R"(it is on the GPU, so host memory can only be its "inputs" or "outputs")");
    }
    if (memory != Memory::kDevice && block.memory == Memory::kDevice) {
      throw refusal(R"(GPU memory can only be given in "bind", for an external device buffer)");
    }
  }
  if (memory == Memory::kPinned && block.memory != Memory::kPinned) {
    throw refusal(R"(it is pinned, so its memory must be shared with "pin")");
  }
  if (place.offset_bytes > block.size_bytes ||
      type.size_bytes() > block.size_bytes - place.offset_bytes) {
    throw refusal(fmt::format("{} at offset {} does not fit in the {} bytes that were shared",
                              to_string(type), place.offset_bytes, block.size_bytes));
  }
  void* address = static_cast<std::byte*>(block.bytes.get()) + place.offset_bytes;
  if (reinterpret_cast<std::uintptr_t>(address) % size_of(type.dtype) != 0) {
    throw refusal(
        fmt::format("offset {} is not aligned for {}", place.offset_bytes, to_string(type.dtype)));
  }
  block.regions->use(block.offset_bytes + place.offset_bytes, type.size_bytes(), writes,
                     work.regions);
  work.memory.push_back(block.regions);
  return {block.bytes, address};
}

Array contents_of(Work& work, const Holdings& holdings, const std::string& name,
                  const TensorType& type, const std::variant<Place, Value>& input) {
  if (const auto* place = std::get_if<Place>(&input)) {
    // With an owner of its own: the launcher does not load the same array twice.
    const auto owner = std::make_shared<std::shared_ptr<void>>(about(
        "input", name, [&] { return locate(work, holdings, *place, type, Memory::kHost, false); }));
    return {type, std::shared_ptr<const void>(owner, owner->get())};
  }
  work.memory.push_back(holdings.service().store().charge(holdings.account(), type.size_bytes()));
  if (const Value* file = member_of(std::get<Value>(input), "file")) {
    const Value* key = member_of(std::get<Value>(input), "key");
    work.input_files.emplace_back(file->as_string());
    return read_input(name, type, file->as_string(),
                      key != nullptr ? std::optional(key->as_string()) : std::nullopt);
  }
  Value::Object fields{{"shape", Value::List(type.shape.begin(), type.shape.end())}};
  if (!work.prepared->untyped.contains(name)) {
    fields.emplace_back("dtype", std::string(to_string(type.dtype)));
  }
  fields.emplace_back("data", std::get<Value>(input));
  try {
    return std::get<Array>(read_buffer({.source = "inputs"}, name, std::move(fields)).contents);
  } catch (const Error& error) {
    throw error.code() == ErrorCode::kInvalidDag ? refusal(error.what()) : error;
  }
}

void bind_named(Work& work, const Prepared::External& external,
                const std::shared_ptr<NamedBuffer>& buffer) {
  if (external.spec.memory != Memory::kDevice) {
    throw refusal("it is in host memory, and a named buffer is on the device");
  }
  if (buffer->label.type != external.spec.type) {
    throw refusal(fmt::format("it is {}, but the named buffer {} is {}",
                              to_string(external.spec.type), quote(buffer->label.name),
                              to_string(buffer->label.type)));
  }
  work.options.bind.emplace_back(external.id, buffer->bytes.get());
  work.buffers.emplace_back(buffer, external.written);
  if (external.written) work.written_named.push_back(external.id);
}

/// Leaves each named buffer in the list once.
void merge_twins(decltype(Work::buffers)& buffers) {
  if (buffers.size() < 2) return;
  std::ranges::sort(buffers);
  for (auto& [buffer, written] : std::exchange(buffers, {})) {
    if (buffers.empty() || buffers.back().first != buffer) {
      buffers.emplace_back(std::move(buffer), written);
    } else if (written) {  // Of twins, a written one sorts last.
      throw refusal(fmt::format("the named buffer {} is bound twice, and written",
                                quote(buffer->label.name)));
    }
  }
}

void bind(Work& work, const Holdings& holdings, const Prepared::External& external,
          const std::variant<Place, Value>* given) {
  const BufferSpec& spec = external.spec;
  const Store& store = holdings.service().store();
  if (given == nullptr) {
    bind_named(work, external, store.find(spec.name));
  } else if (const auto* place = std::get_if<Place>(given)) {
    const std::shared_ptr<void> bytes =
        locate(work, holdings, *place, spec.type, spec.memory, external.written);
    work.options.bind.emplace_back(external.id, bytes.get());
    work.memory.push_back(bytes);
    work.binds_shared = true;
  } else {
    bind_named(work, external, store.find(std::get<Value>(*given).as_string()));
  }
}

BufferId buffer_named(const Graph& graph, const std::string& name, bool external) {
  const std::optional<BufferId> id = graph.find_buffer(name);
  if (!id) {
    std::vector<std::string> names(graph.buffer_count());
    for (std::size_t i = 0; i < names.size(); ++i)
      names[i] = graph.buffer_name(static_cast<BufferId>(i));
    throw refusal("the DAG has no such buffer" +
                  suggestion(name, std::vector<std::string_view>(names.begin(), names.end())));
  }
  const BufferLayout layout = layout_of(graph, *id);
  if (external ? layout.external : layout.declared) return *id;
  if (external) throw refusal(R"(the DAG does not declare it "external")");
  throw refusal(layout.external
                    ? R"(it is external, so its memory is given in "bind" (submit --bind))"
                    : R"(it has no contents to replace; declare it in "buffers")");
}

/// The graph that writes the contents of `spec` to its buffer 0, which is external.
Graph filler(const BufferSpec& spec, Work& work) {
  Graph graph;
  graph.set_name("store " + spec.name);
  const TensorType bytes{{static_cast<std::int64_t>(spec.type.size_bytes())}, DType::kUInt8};
  // Only a copy needs a second buffer of that size on the device.
  const auto* fill = std::get_if<Fill>(&spec.contents);
  const bool zeros = fill != nullptr && *fill == Fill{};
  const BufferId to = graph.add_buffer({{}, zeros ? bytes : spec.type, External{}});
  if (zeros) {
    graph.add_op({.id = "fill", .op = "mul", .in = {to, 0}, .out = {to}});
  } else if (const auto* array = std::get_if<Array>(&spec.contents)) {
    const BufferId from = graph.add_buffer({{}, spec.type, External{}, Memory::kHost});
    graph.upload(from, to, "fill");
    work.options.bind.emplace_back(from, const_cast<void*>(array->storage().get()));
    work.memory.push_back(array->storage());
  } else {
    graph.add_op({.id = "fill", .op = "copy", .in = {graph.add_buffer(spec)}, .out = {to}});
  }
  return graph;
}

}  // namespace

BufferId input_named(const Graph& graph, const std::string& name) {
  return about("input", name, [&] { return buffer_named(graph, name, false); });
}

Work resolve(const Holdings& holdings, std::shared_ptr<const Prepared> prepared,
             const RunSettings& settings, const RunData& data) {
  Work work{.prepared = std::move(prepared)};
  const Graph& graph = work.prepared->graph;
  if (settings.after_event != 0) work.after_event = holdings.event(settings.after_event);
  for (const auto& input : data.inputs) {
    const std::string& name = input.first;
    const BufferId id = input_named(graph, name);
    work.options.inputs.emplace_back(
        id, contents_of(work, holdings, name, graph.type(id), input.second));
  }
  std::map<BufferId, const std::variant<Place, Value>*> bound;
  for (const auto& given : data.bind) {
    about("buffer", given.first,
          [&] { bound[buffer_named(graph, given.first, true)] = &given.second; });
  }
  for (const Prepared::External& external : work.prepared->externals) {
    const auto given = bound.find(external.id);
    about("buffer", external.spec.name,
          [&] { bind(work, holdings, external, given != bound.end() ? given->second : nullptr); });
  }
  merge_twins(work.buffers);
  if (data.outputs.empty()) return work;
  const std::vector<std::string> listed = graph.output_names();
  const std::set<std::string_view> names(listed.begin(), listed.end());
  for (const auto& output : data.outputs) {
    about("output", output.first, [&] {
      if (!names.contains(output.first)) throw refusal("the DAG has no such output");
      const TensorType& type = graph.type(*graph.find_buffer(output.first));
      work.destinations.emplace_back(
          output.first, locate(work, holdings, output.second, type, Memory::kHost, true));
    });
  }
  return work;
}

Work resolve(const Holdings& holdings, const StoreRequest& request) {
  Service& service = holdings.service();
  const DagOrigin origin{.source = "request"};
  about("buffer", request.name, [&] {
    service.store().require_room(*holdings.account(), file_bytes(request.buffer, origin));
  });
  BufferSpec spec = read_buffer(origin, request.name, request.buffer);
  Work work;
  about("buffer", request.name, [&] {
    if (spec.memory != Memory::kDevice || std::holds_alternative<External>(spec.contents)) {
      throw refusal("a named buffer is the daemon's own memory on the device");
    }
    if (request.from) {
      const auto* fill = std::get_if<Fill>(&spec.contents);
      if (fill == nullptr || *fill != Fill{}) throw refusal(R"(it has contents beside "from")");
      spec.contents =
          Array(spec.type, locate(work, holdings, *request.from, spec.type, Memory::kHost, false));
    }
    const Graph graph = filler(spec, work);
    work.prepared = std::make_shared<const Prepared>(
        Prepared{{}, graph, service.launcher().prepare(graph), {graph.name(), graph.task_count()}});

    const std::size_t size_bytes = spec.type.size_bytes();
    work.fills = std::make_shared<NamedBuffer>();
    work.fills->label = {request.name, spec.type, request.keep};
    work.fills->account = holdings.account().get();
    work.fills->bytes =
        service.store().hold(holdings.account(), Store::Kind::kBuffer, size_bytes,
                             [&] { return service.launcher().allocate(size_bytes); });
  });
  work.options.bind.emplace_back(BufferId{0}, work.fills->bytes.get());
  work.buffers.emplace_back(work.fills, true);
  return work;
}

Work resolve(const Holdings& holdings, const FetchRequest& request) {
  Service& service = holdings.service();
  const std::shared_ptr<NamedBuffer> buffer = service.store().find(request.name);
  // Such a file may hold many arrays, and would be replaced by one.
  const std::string name = request.file.filename().string();
  for (const std::string_view kind : {".npz", ".safetensors"}) {
    if (!name.ends_with(kind) && name.find(std::string(kind) + ':') == std::string::npos) continue;
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("fetch writes a .npy file, so it cannot save as {}", quote(name)));
  }
  require_writable(request.file);
  Graph graph;
  graph.set_name("fetch " + request.name);
  const BufferId all = graph.add_buffer({request.name, buffer->label.type, External{}});
  graph.output(all);
  Work work{.saves_to = request.file};
  work.prepared = std::make_shared<const Prepared>(
      Prepared{{}, graph, service.launcher().prepare(graph), {graph.name(), 0}});
  work.memory.push_back(
      service.store().charge(holdings.account(), buffer->label.type.size_bytes()));
  work.pending_outputs = service.pending_files().add({request.file});
  work.options.bind.emplace_back(all, buffer->bytes.get());
  work.buffers.emplace_back(buffer, false);
  return work;
}

}  // namespace launcher::ipc
