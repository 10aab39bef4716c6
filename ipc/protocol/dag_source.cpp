#include "ipc/protocol/dag_source.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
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

std::size_t count_tasks(const Value* list) {
  if (list == nullptr || !list->is<Value::List>()) return 0;
  std::size_t count = list->as_list().size();
  for (const Value& task : list->as_list()) {
    if (member_of(task, "condition") == nullptr && member_of(task, "times") == nullptr) continue;
    for (const char* body : {"tasks", "then", "else"}) count += count_tasks(member_of(task, body));
  }
  return count;
}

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
  ArrayFiles files;
  return file_bytes(buffer, origin, files);
}

std::size_t file_bytes(const Value& buffer, const DagOrigin& origin, ArrayFiles& files) {
  const Value* file = member_of(buffer, "file");
  if (file == nullptr) return 0;
  try {
    ArrayFiles::Entry entry{origin.directory / file->as_string()};
    if (const Value* key = member_of(buffer, "key")) entry.key = key->as_string();
    const TensorType stored = files.stored_type(entry);
    const Value* dtype = member_of(buffer, "dtype");
    return stored.elements() *
           std::max(size_of(stored.dtype),
                    dtype != nullptr ? size_of(parse_dtype(dtype->as_string())) : 0);
  } catch (const Error&) {
    return 0;  // Reading the buffer says what is wrong.
  }
}

}  // namespace launcher::ipc
