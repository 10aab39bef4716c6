#include <array>

#include "format/buffers.hpp"
#include "format/task_list.hpp"

namespace launcher {
namespace format {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr auto kDocumentFields =
    std::to_array<std::string_view>({"$schema", "version", "name", "buffers", "tasks", "outputs"});

class DagReader {
 public:
  DagReader(const Value& document, const DagOrigin& origin, const Registry& registry,
            const FileObserver& on_file)
      : origin_(origin),
        registry_(registry),
        on_file_(on_file),
        document_(origin, document, {}),
        graph_(registry) {}

  Graph read() {
    read_heading();
    read_buffers();
    const DagContext context{document_, registry_, on_file_, graph_};
    read_tasks(context, tasks_);
    for (const Value& output : document_.items("outputs")) {
      document_.read("outputs", output, name_of);
      const BufferId buffer = buffer_named(context, output, "\"outputs\"", "lists");
      placed(origin_, output, [&] { graph_.output(buffer); });
    }
    return std::move(graph_);
  }

 private:
  void read_heading() {
    // A later version may well have fields that this one does not know, so it comes first.
    if (const auto version = document_.get("version", &Value::as_integer);
        version && *version != kVersion) {
      document_.fail(*document_.find("version"),
                     fmt::format("this launcher reads version {}, not {}", kVersion, *version));
    }
    document_.allow_only(kDocumentFields);
    graph_.set_name(document_.get("name", &Value::as_string).value_or(""));
    const Value* tasks = document_.find("tasks");
    if (tasks == nullptr) document_.fail(document_.value(), "a DAG needs \"tasks\"");
    tasks_ = document_.read("tasks", *tasks, &Value::as_list);
  }

  void read_buffers() {
    const Value* buffers = document_.find("buffers");
    if (buffers == nullptr) return;
    ArrayFiles files;
    for (const auto& member : document_.read("buffers", *buffers, &Value::as_object)) {
      if (on_file_ && member.second.is<Value::Object>()) {
        const Value* file = find(member.second.as_object(), "file");
        if (file != nullptr && file->is<std::string>()) {
          on_file_(origin_.directory / file->as_string());
        }
      }
      BufferSpec spec = read_spec(origin_, member.first, member.second, files);
      placed(origin_, member.second, [&] { graph_.add_buffer(std::move(spec)); });
    }
  }

  const DagOrigin& origin_;
  const Registry& registry_;
  const FileObserver& on_file_;
  Section document_;
  Graph graph_;
  std::span<const Value> tasks_;
};

}  // namespace
}  // namespace format

Graph read_dag(const Value& document, const DagOrigin& origin, const Registry& registry,
               const FileObserver& on_file) {
  return format::DagReader(document, origin, registry, on_file).read();
}

}  // namespace launcher
