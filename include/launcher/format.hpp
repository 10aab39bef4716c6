#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "launcher/array.hpp"
#include "launcher/graph.hpp"
#include "launcher/operation.hpp"
#include "launcher/value.hpp"

namespace launcher {

/// JSON text in UTF-16 or UTF-32, with or without a byte order mark, as UTF-8. Other text is
/// returned as it is. Throws as parse_json() does.
std::string json_in_utf8(std::string_view text, std::string_view source);

/// Parses JSON in any of those encodings, and keeps each value's line. A repeated key is an error.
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

/// Reads, parses and builds a DAG file. Throws as read_dag() does.
Graph load_dag(const std::filesystem::path& file, const Registry& registry = {});

/// Throws kInvalidDag, with the file's name and the cause.
Array load_npy(const std::filesystem::path& file);

/// Writes the file whole or not at all. Throws kIoError.
void save_npy(const std::filesystem::path& file, const Array& array);

}  // namespace launcher
