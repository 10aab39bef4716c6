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

/// The position of its last byte.
std::size_t end_of_string_or_comment(std::string_view text, std::size_t start) {
  if (text[start] == '"') {
    std::size_t i = start + 1;
    while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
    return i;
  }
  if (text.substr(start, 2) == "/*") return std::min(text.find("*/", start + 2), text.size()) + 1;
  return std::min(text.find_first_of("\r\n", start), text.size());
}

}  // namespace

TaskObjects find_tasks(std::string_view text, std::size_t dag_depth) {
  TaskObjects tasks;
  std::size_t depth = 0;
  bool in_list = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char next = text[i];
    if (next == '"' || next == '/') {
      i = end_of_string_or_comment(text, i);
    } else if (next == '{' || next == '[') {
      if (++depth == dag_depth + 1) in_list = next == '[';
      if (depth == dag_depth + 2 && in_list && next == '{' && tasks.count++ == 0) {
        tasks.begin = tasks.end = i;
      }
    } else if (next == '}' || next == ']') {
      if (depth-- == dag_depth + 2 && in_list) tasks.end = i + 1;
    }
  }
  return tasks;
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

std::shared_ptr<const Value> document_of(const DagSource& source,
                                         const std::function<void(std::size_t)>& admit) {
  const auto parse = [&](std::string_view text) {
    if (admit) admit(find_tasks(text, 1).count);
    return std::make_shared<const Value>(parse_json(text, source.origin.source));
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
