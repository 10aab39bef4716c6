#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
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

/// Is told, while a text is parsed, how many tasks it has so far and how much memory reading it
/// takes. It throws to refuse the text.
using Admit = std::function<void(std::size_t tasks, std::size_t size_bytes)>;
/// The shape of a prepared DAG's input. It throws if there is none.
using InputShape = std::function<Shape(std::int64_t handle, const std::string& name)>;

/// Of a list of tasks, which may be null or malformed, with those in its loops and branches.
std::size_t count_tasks(const Value* list);
/// The tasks so far of a DAG document that is being parsed, if that is where the parser is.
std::size_t tasks_in(std::span<const OpenValue> dag);

/// The DAG that a command line names ("-" is standard input), in a form that means the same to
/// another process. What only this process can open, such as a pipe, is read now.
/// Throws kInvalidDag.
DagSource dag_from_argument(const std::string& argument);

/// The DAG's document, which may borrow from `source`. Throws kInvalidDag, or as `admit` does.
std::shared_ptr<const Value> document_of(const DagSource& source, const Admit& admit = {});

/// The member `name` of `value`, or null, also if `value` is not an object.
const Value* member_of(const Value& value, std::string_view name) noexcept;

/// The size of the array in the file that a buffer's declaration names, without reading its
/// elements. 0 if there is none.
std::size_t file_bytes(const Value& buffer, const DagOrigin& origin);
std::size_t file_bytes(const Value& buffer, const DagOrigin& origin, ArrayFiles& files);

}  // namespace launcher::ipc
