#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <variant>

#include "launcher/format.hpp"

namespace launcher::ipc {

/// The contents of a DAG file. Unlike a document inside a request, it keeps its line numbers.
struct DagText {
  std::string text;
};

/// A DAG file, which whoever runs the job reads.
struct DagFile {
  std::filesystem::path path;
};

/// A DAG in any of the forms that a request can give it.
struct DagSource {
  std::variant<Value, DagText, DagFile> content;
  DagOrigin origin;
};

/// How many tasks a text has, and from where to where they lie.
struct TaskObjects {
  std::size_t count = 0;
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// The objects in the lists of an object that is `dag_depth` deep, which in a valid DAG are its
/// tasks. Parsing takes many times the time and memory, too much for a DAG that is to be refused.
TaskObjects find_tasks(std::string_view text, std::size_t dag_depth);

/// The DAG that a command line names ("-" is standard input), in a form that means the same to
/// another process. What only this process can open, such as a pipe, is read now.
/// Throws kInvalidDag.
DagSource dag_from_argument(const std::string& argument);

/// The DAG's document, which may borrow from `source`. `admit` is told how many tasks there are
/// before any text is parsed, and may throw. Throws kInvalidDag.
std::shared_ptr<const Value> document_of(const DagSource& source,
                                         const std::function<void(std::size_t)>& admit = {});

/// The member `name` of `value`, or null, also if `value` is not an object.
const Value* member_of(const Value& value, std::string_view name) noexcept;

/// The size of the file that a buffer's declaration names, without reading it. 0 if there is none.
std::size_t file_bytes(const Value& buffer, const DagOrigin& origin);

}  // namespace launcher::ipc
