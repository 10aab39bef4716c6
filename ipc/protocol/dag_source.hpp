#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "launcher/format.hpp"

namespace launcher::ipc {

inline constexpr std::size_t kMaxDagFileBytes = std::size_t{256} << 20U;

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

/// The DAG that a command line names ("-" is standard input), in a form that means the same to
/// another process. What only this process can open, such as a pipe, is read now.
/// Throws kInvalidDag.
DagSource dag_from_argument(const std::string& argument);

/// What a DAG says of its buffers, and a Graph does not tell.
struct DagBuffers {
  std::vector<BufferSpec> externals;
  /// Of the contents that were read from `file` and `data`.
  std::size_t data_bytes = 0;
};

/// Throws as read_dag() does. Fills `buffers`, if that is given.
Graph build_graph(const DagSource& source, const Registry& registry, DagBuffers* buffers = nullptr);

}  // namespace launcher::ipc
