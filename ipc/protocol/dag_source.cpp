#include "ipc/protocol/dag_source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "ipc/socket/descriptor.hpp"
#include "launcher/buffer_format.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kReadBytes = 65536;

Error unreadable(std::string_view source, std::string_view cause) {
  return {ErrorCode::kInvalidDag, fmt::format("{}: cannot read it: {}", printable(source), cause)};
}

void require_short(std::uintmax_t size_bytes, std::string_view source) {
  if (size_bytes <= kMaxDagFileBytes) return;
  throw unreadable(source, fmt::format("it is longer than {}; put large data in .npy files",
                                       format_bytes(kMaxDagFileBytes)));
}

std::string read_all(int descriptor, std::string_view source) {
  std::string text;
  std::array<char, kReadBytes> block{};
  while (const ssize_t count = ::read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unreadable(source, last_failure());
    require_short(text.size() + static_cast<std::size_t>(count), source);
    text.append(block.data(), static_cast<std::size_t>(count));
  }
  return text;
}

std::string read_file(const fs::path& file, std::string_view source) {
  const Descriptor opened(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!opened) throw unreadable(source, last_failure());
  return read_all(opened.get(), source);
}

Value parse_file(const fs::path& file, std::string_view source) {
  // A pipe or a device could hold a daemon's thread for ever.
  std::error_code failure;
  if (!fs::is_regular_file(file, failure)) {
    throw unreadable(source, failure ? failure.message() : "it is not a regular file");
  }
  if (const std::uintmax_t size_bytes = fs::file_size(file, failure); !failure) {
    require_short(size_bytes, source);
  }
  return parse_json(read_file(file, source), source);
}

DagBuffers survey(const Value& document, const DagOrigin& origin, const Graph& graph) {
  DagBuffers found;
  const Value* buffers = find(document.as_object(), "buffers");
  if (buffers == nullptr) return found;
  for (const auto& [name, buffer] : buffers->as_object()) {
    const Value::Object& fields = buffer.as_object();
    const Value* external = find(fields, "external");
    if (external != nullptr && external->as_bool()) {
      found.externals.push_back(read_buffer(origin, name, buffer));
    } else if (find(fields, "file") != nullptr || find(fields, "data") != nullptr) {
      found.data_bytes += graph.type(*graph.find_buffer(name)).size_bytes();
    }
  }
  return found;
}

}  // namespace

DagSource dag_from_argument(const std::string& argument) {
  const auto piped = [](const std::string& text, const std::string& source) {
    return DagSource{DagText{json_in_utf8(text, source)}, {source, fs::current_path()}};
  };
  if (argument == "-") return piped(read_all(STDIN_FILENO, "stdin"), "stdin");
  std::error_code failure;
  const fs::path file = fs::canonical(argument, failure);
  if (failure || !fs::is_regular_file(file, failure)) {
    return piped(read_file(argument, argument), argument);
  }
  return {DagFile{file}, {argument, fs::absolute(argument).parent_path()}};
}

Graph build_graph(const DagSource& source, const Registry& registry, DagBuffers* buffers) {
  const DagOrigin& origin = source.origin;
  const auto build = [&](const Value& document) {
    Graph graph = read_dag(document, origin, registry);
    if (buffers != nullptr) *buffers = survey(document, origin, graph);
    return graph;
  };
  if (const auto* text = std::get_if<DagText>(&source.content)) {
    return build(parse_json(text->text, origin.source));
  }
  if (const auto* file = std::get_if<DagFile>(&source.content)) {
    return build(parse_file(file->path, origin.source));
  }
  return build(std::get<Value>(source.content));
}

}  // namespace launcher::ipc
