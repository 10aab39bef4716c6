#include <algorithm>
#include <array>

#include "format/kernel_task.hpp"
#include "format/order.hpp"
#include "format/section.hpp"
#include "graph/name_index.hpp"
#include "launcher/text.hpp"
#include "ops/kernel/operation.hpp"

namespace launcher {
namespace format {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr auto kDocumentFields =
    std::to_array<std::string_view>({"$schema", "version", "name", "buffers", "tasks", "outputs"});
constexpr auto kTaskFields =
    std::to_array<std::string_view>({"id", "op", "in", "out", "after", "notify"});

const std::string& name_of(const Value& value) {
  if (value.as_string().empty()) ops::refuse("a name cannot be empty");
  return value.as_string();
}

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
    name_tasks();
    add_tasks();
    for (const Value& output : document_.items("outputs")) {
      document_.read("outputs", output, name_of);
      const BufferId buffer = buffer_named(output, "\"outputs\"", "lists");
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
    for (const auto& member : document_.read("buffers", *buffers, &Value::as_object)) {
      if (on_file_ && member.second.is<Value::Object>()) {
        const Value* file = find(member.second.as_object(), "file");
        if (file != nullptr && file->is<std::string>()) {
          on_file_(origin_.directory / file->as_string());
        }
      }
      BufferSpec spec = read_buffer(origin_, member.first, member.second);
      placed(origin_, member.second, [&] { graph_.add_buffer(std::move(spec)); });
    }
  }

  void name_tasks() {
    names_.reserve(tasks_.size());
    for (const Value& value : tasks_) {
      const auto position = static_cast<std::uint32_t>(names_.size());
      const Section unnamed(origin_, value, fmt::format("task #{}", position));
      const std::optional<std::string> id = unnamed.get("id", name_of);
      const Section task(origin_, value, id ? "task " + quote(*id) : unnamed.subject());
      const std::optional<std::string> op = task.get("op", &Value::as_string);
      if (!op) task.fail(value, "it needs an \"op\"");
      names_.push_back(id ? *id : fmt::format("{}#{}", *op, position));
      if (const auto first = position_of(names_.back())) {
        fail(origin_, value,
             fmt::format("tasks #{} and #{} are both called {}", *first, position,
                         quote(names_.back())));
      }
      positions_.add(names_.back(), position);
    }
  }

  [[nodiscard]] std::optional<std::uint32_t> position_of(std::string_view name) const {
    return positions_.find(name,
                           [&](std::uint32_t task) -> std::string_view { return names_[task]; });
  }

  [[nodiscard]] Section task_at(std::size_t position) const {
    return {origin_, tasks_[position], "task " + quote(names_[position])};
  }

  [[nodiscard]] std::vector<std::uint32_t> prerequisites_of(const Section& task) const {
    std::vector<std::uint32_t> positions;
    for (const Value& item : task.items("after")) {
      const std::string& name = task.read("after", item, &Value::as_string);
      const auto found = position_of(name);
      if (!found) {
        const std::vector<std::string_view> known(names_.begin(), names_.end());
        fail(origin_, item,
             fmt::format("{} comes after {}, which is not a task{}", task.subject(), quote(name),
                         suggestion(name, known)));
      }
      positions.push_back(*found);
    }
    return positions;
  }

  void add_tasks() {
    Prerequisites after(tasks_.size());
    for (std::size_t i = 0; i < tasks_.size(); ++i) after[i] = prerequisites_of(task_at(i));
    const Order order = run_order(after);
    if (!order.cycle.empty()) {
      std::string cycle;
      for (const std::uint32_t position : order.cycle) cycle += names_[position] + " -> ";
      fail(origin_, {},
           "tasks wait on each other: " + printable(cycle + names_[order.cycle.front()]));
    }

    std::vector<TaskId> ids(tasks_.size());
    for (const std::uint32_t position : order.tasks) {
      const Section task = task_at(position);
      OpSpec spec{.id = names_[position],
                  .op = task.find("op")->as_string(),
                  .notify = task.get("notify", &Value::as_bool).value_or(false)};
      for (const std::uint32_t earlier : after[position]) spec.after.push_back(ids[earlier]);
      ids[position] = spec.op == "kernel" ? add_kernel(task, std::move(spec))
                                          : add_operation(task, std::move(spec));
    }
  }

  TaskId add_kernel(const Section& task, OpSpec common) {
    KernelSpec spec = read_kernel(task, [&](const Value& name, std::string_view verb) {
      return buffer_named(name, task.subject(), verb);
    });
    spec.id = std::move(common.id);
    spec.after = std::move(common.after);
    spec.notify = common.notify;
    return placed(origin_, task.value(),
                  [&] { return ops::add_kernel(graph_, spec, origin_.directory, on_file_); });
  }

  TaskId add_operation(const Section& task, OpSpec spec) {
    spec.fields = own_fields(task, spec.op);
    for (const Value& item : task.items("in")) {
      if (item.is_number() || (names_a_number(item) && !graph_.find_buffer(item.as_string()))) {
        spec.in.push_back(std::visit([](auto number) { return Operand(number); }, number_of(item)));
      } else {
        task.read("in", item, name_of);
        spec.in.emplace_back(buffer_named(item, task.subject(), "reads"));
      }
    }
    for (const Value& item : task.items("out", kMaxOutputs)) {
      const std::string& name = task.read("out", item, name_of);
      const std::optional<BufferId> existing = graph_.find_buffer(name);
      spec.out.push_back(existing ? Destination(*existing) : Destination(name));
    }
    return placed(origin_, task.value(), [&] { return graph_.add_op(std::move(spec)); });
  }

  // The fields that are the operation's, not every task's.
  [[nodiscard]] Value::Object own_fields(const Section& task, const std::string& op) const {
    std::vector<std::string_view> known(kTaskFields.begin(), kTaskFields.end());
    try {
      const std::vector<std::string>& own = registry_.find(op)->fields;
      known.insert(known.end(), own.begin(), own.end());
    } catch (const Error& error) {
      task.fail(*task.find("op"), error.what());
    }
    task.allow_only(known);
    Value::Object fields;
    for (const auto& member : task.value().as_object()) {
      if (std::ranges::count(kTaskFields, member.first) == 0) fields.push_back(member);
    }
    return fields;
  }

  [[nodiscard]] BufferId buffer_named(const Value& name, std::string_view who,
                                      std::string_view verb) const {
    if (const std::optional<BufferId> buffer = graph_.find_buffer(name.as_string())) return *buffer;
    fail(origin_, name,
         fmt::format("{} {} {}{}", who, verb, quote(name.as_string()), why_unknown(name, verb)));
  }

  [[nodiscard]] std::string why_unknown(const Value& name, std::string_view verb) const {
    std::vector<std::string_view> known;
    if (const Value* buffers = document_.find("buffers")) {
      for (const auto& member : buffers->as_object()) known.emplace_back(member.first);
    }
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      const Section task = task_at(i);
      for (const Value& out : task.items("out")) {
        if (out == name) return fmt::format(" before {} creates it", task.subject());
        if (out.is<std::string>()) known.emplace_back(out.as_string());
      }
    }
    return (verb == "writes" ? ", whose shape a kernel cannot give: declare it in \"buffers\""
                             : ", which nothing declares or writes") +
           suggestion(name.as_string(), known);
  }

  const DagOrigin& origin_;
  const Registry& registry_;
  const FileObserver& on_file_;
  Section document_;
  Graph graph_;
  std::span<const Value> tasks_;
  std::vector<std::string> names_;
  graph::NameIndex positions_;
};

}  // namespace
}  // namespace format

Graph read_dag(const Value& document, const DagOrigin& origin, const Registry& registry,
               const FileObserver& on_file) {
  return format::DagReader(document, origin, registry, on_file).read();
}

}  // namespace launcher
