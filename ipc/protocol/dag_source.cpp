#include "ipc/protocol/dag_source.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <system_error>

#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;

std::string read_regular_file(const fs::path& file, std::string_view source) {
  // A pipe or a device could hold a daemon's thread for ever.
  std::error_code failure;
  if (fs::is_regular_file(file, failure)) return read_dag_text(file, source);
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("{}: cannot read it: {}", printable(source),
                          failure ? failure.message() : "it is not a regular file"));
}

}  // namespace

std::size_t tasks_in(std::span<const OpenValue> dag) {
  return dag.size() > 1 && dag[1].name == "tasks" ? dag[1].items : 0;
}

DagSource dag_from_argument(const std::string& argument) {
  if (argument == "-") {
    return {DagText{read_dag_text(STDIN_FILENO, "stdin")}, {"stdin", fs::current_path()}};
  }
  std::error_code failure;
  const fs::path file = fs::canonical(argument, failure);
  if (failure || !fs::is_regular_file(file, failure)) {
    return {DagText{read_dag_text(argument, argument)}, {argument, fs::current_path()}};
  }
  return {DagFile{file}, {argument, fs::absolute(argument).parent_path()}};
}

std::shared_ptr<const Value> document_of(const DagSource& source, const Admit& admit) {
  const auto guard = [&](std::span<const OpenValue> open) {
    if (admit) admit(tasks_in(open), open.front().parts * kBytesPerJsonPart);
    guard_dag(open);
  };
  const auto parse = [&](std::string_view text) {
    return std::make_shared<const Value>(parse_json(text, source.origin.source, guard));
  };
  if (const auto* text = std::get_if<DagText>(&source.content)) return parse(text->text);
  if (const auto* file = std::get_if<DagFile>(&source.content)) {
    return parse(read_regular_file(file->path, source.origin.source));
  }
  return {std::shared_ptr<void>(), &std::get<Value>(source.content)};
}

const Value* member_of(const Value& value, std::string_view name) noexcept {
  const auto* members = std::get_if<Value::Object>(&value.data());
  return members != nullptr ? find(*members, name) : nullptr;
}

std::size_t file_bytes(const Value& buffer, const DagOrigin& origin) {
  const Value* file = member_of(buffer, "file");
  if (file == nullptr || !file->is<std::string>()) return 0;
  std::error_code failure;
  const std::uintmax_t size_bytes = fs::file_size(origin.directory / file->as_string(), failure);
  return failure ? 0 : size_bytes;
}

}  // namespace launcher::ipc
