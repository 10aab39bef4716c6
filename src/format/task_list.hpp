#pragma once

#include "format/section.hpp"

namespace launcher::format {

/// What all the lists of tasks in one DAG document share.
struct DagContext {
  const Section& document;
  const Registry& registry;
  const FileObserver& on_file;
  Graph& graph;
};

/// Adds the document's tasks, and those in their bodies, to the graph.
void read_tasks(const DagContext& context, std::span<const Value> tasks);

/// A string that is not empty.
const std::string& name_of(const Value& value);

/// The buffer that a name stands for. If there is none, the message starts with `who` and `verb`.
BufferId buffer_named(const DagContext& context, const Value& name, std::string_view who,
                      std::string_view verb);

}  // namespace launcher::format
