#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "launcher/array.hpp"
#include "launcher/graph.hpp"
#include "launcher/operation.hpp"
#include "launcher/value.hpp"

namespace launcher {

/// Parses JSON in UTF-8, UTF-16 or UTF-32, and keeps each value's line. A repeated key is an error.
/// Throws kInvalidDag, with a message that starts `source:line: `.
Value parse_json(std::string_view text, std::string_view source);

/// Where a DAG came from.
struct DagOrigin {
  /// Starts each message: `dag.json:14: ...`.
  std::string source = "dag";
  /// What the paths inside the DAG are relative to.
  std::filesystem::path directory = ".";
};

/// Builds the graph that a DAG document describes, and reads the files that it names.
/// Throws kInvalidDag, with the place and the cause.
Graph read_dag(const Value& document, const DagOrigin& origin = {}, const Registry& registry = {});

/// One member of a DAG document's "buffers", with its file read. Throws as read_dag() does.
BufferSpec read_buffer(const DagOrigin& origin, const std::string& name, const Value& value);

/// The text of a DAG file, which may be a pipe, as UTF-8. Throws kInvalidDag, with a message that
/// starts with `source`, if it cannot be read or is too long.
std::string read_dag_text(const std::filesystem::path& file, std::string_view source);
/// The same from an open descriptor, which it leaves open.
std::string read_dag_text(int descriptor, std::string_view source);

/// Reads, parses and builds a DAG file. Throws as read_dag() does.
Graph load_dag(const std::filesystem::path& file, const Registry& registry = {});

/// Throws kInvalidDag, with the file's name and the cause.
Array load_npy(const std::filesystem::path& file);

/// Writes the file whole or not at all. Throws kIoError.
void save_npy(const std::filesystem::path& file, const Array& array);

/// The same for text, such as a trace. A link is followed. A pipe, a device or an open descriptor,
/// such as /dev/stdout, is appended to.
void save_text(const std::filesystem::path& file, std::string_view text);

/// Throws kIoError unless the file may be written, so that work can be refused before it is done.
void require_writable(const std::filesystem::path& file);

}  // namespace launcher
