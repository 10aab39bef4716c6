#include "format/task_list.hpp"

#include <algorithm>
#include <array>

#include "format/kernel_task.hpp"
#include "format/order.hpp"
#include "graph/name_index.hpp"
#include "launcher/text.hpp"
#include "ops/kernel/operation.hpp"

namespace launcher::format {
namespace {

constexpr auto kTaskFields =
    std::to_array<std::string_view>({"id", "op", "in", "out", "after", "notify"});
constexpr auto kControls = std::to_array<std::string_view>({"while", "if", "repeat"});
constexpr auto kBodyFields = std::to_array<std::string_view>({"tasks", "then", "else"});

struct ControlFields {
  BufferId condition{};
  std::int64_t limit = 0;
};

// The document's tasks, or those of one body. Ids and "after" reach no further than that.
class TaskList {
 public:
  TaskList(const DagContext& context, std::span<const Value> tasks, bool is_body = false)
      : context_(context),
        origin_(context.document.origin()),
        graph_(context.graph),
        tasks_(tasks),
        is_body_(is_body) {}

  void read() {
    name_tasks();
    add_tasks();
  }

 private:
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
             fmt::format("{} comes after {}, which is not a task{}{}", task.subject(), quote(name),
                         is_body_ ? " of the same body" : "", suggestion(name, known)));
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
      ids[position] = add_task(task, std::move(spec));
    }
  }

  TaskId add_task(const Section& task, OpSpec spec) {
    if (spec.op == "kernel") return add_kernel(task, std::move(spec));
    if (!is_control(spec.op)) return add_operation(task, std::move(spec));
    ControlSpec common{std::move(spec.id), std::move(spec.after), spec.notify};
    // An error in a body has its own place already.
    bool is_in_body = false;
    const auto body = [&](std::string_view field) -> Body {
      const Value* list = task.find(field);
      if (list == nullptr) return {};
      return [this, &is_in_body, &tasks = task.read(field, *list, &Value::as_list)] {
        is_in_body = true;
        TaskList(context_, tasks, true).read();
        is_in_body = false;
      };
    };
    const ControlFields fields = read_control(task, spec.op);
    const Body first = body(spec.op == "if" ? "then" : "tasks");
    const Body second = body("else");
    try {
      if (spec.op == "repeat") return graph_.add_repeat(fields.limit, first, std::move(common));
      if (spec.op == "if") return graph_.add_if(fields.condition, first, second, std::move(common));
      return graph_.add_while(fields.condition, fields.limit, first, std::move(common));
    } catch (const Error& error) {
      if (is_in_body) throw;
      fail(origin_, task.value(), error.what(), error.code());
    }
  }

  // A plugin's operation of the same name comes first.
  [[nodiscard]] bool is_control(const std::string& op) const {
    if (std::ranges::count(kControls, op) == 0) return false;
    try {
      static_cast<void>(context_.registry.find(op));
      return false;
    } catch (const Error&) {
      return true;
    }
  }

  [[nodiscard]] ControlFields read_control(const Section& task, std::string_view op) const {
    std::vector<std::string_view> needed{"condition", "max_rounds", "tasks"};
    if (op == "if") needed = {"condition", "then"};
    if (op == "repeat") needed = {"times", "tasks"};
    std::vector<std::string_view> known{"id", "op", "after", "notify"};
    known.insert(known.end(), needed.begin(), needed.end());
    if (op == "if") known.emplace_back("else");
    const std::string_view body_field = op == "if" ? "then" : "tasks";
    for (const std::string_view other : {"tasks", "then", "body", "do"}) {
      if (other == body_field || task.find(other) == nullptr) continue;
      task.fail(*task.find(other),
                fmt::format(R"(the body of {} is called "{}", not "{}")", op, body_field, other));
    }
    task.allow_only(known);
    for (const std::string_view field : needed) {
      if (task.find(field) != nullptr || (field == "then" && task.find("else") != nullptr))
        continue;
      task.fail(task.value(), fmt::format("{} needs \"{}\"", op, field));
    }
    ControlFields fields{
        .limit = task.get(op == "repeat" ? "times" : "max_rounds", &Value::as_integer).value_or(0)};
    if (const Value* name = task.find("condition")) {
      task.read("condition", *name, name_of);
      fields.condition = buffer_named(context_, *name, task.subject(), "reads");
    }
    return fields;
  }

  TaskId add_kernel(const Section& task, OpSpec common) {
    KernelSpec spec = read_kernel(task, [&](const Value& name, std::string_view verb) {
      return buffer_named(context_, name, task.subject(), verb);
    });
    spec.id = std::move(common.id);
    spec.after = std::move(common.after);
    spec.notify = common.notify;
    return placed(origin_, task.value(), [&] {
      return ops::add_kernel(graph_, spec, origin_.directory, context_.on_file);
    });
  }

  TaskId add_operation(const Section& task, OpSpec spec) {
    spec.fields = own_fields(task, spec.op);
    for (const Value& item : task.items("in")) {
      if (item.is_number() || (names_a_number(item) && !graph_.find_buffer(item.as_string()))) {
        spec.in.push_back(std::visit([](auto number) { return Operand(number); }, number_of(item)));
      } else {
        task.read("in", item, name_of);
        spec.in.emplace_back(buffer_named(context_, item, task.subject(), "reads"));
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
      const std::vector<std::string>& own = context_.registry.find(op)->fields;
      known.insert(known.end(), own.begin(), own.end());
    } catch (const Error& error) {
      // Of all tasks, only a loop or a branch has a body.
      const auto is_given = [&](std::string_view field) { return task.find(field) != nullptr; };
      task.fail(*task.find("op"), std::ranges::any_of(kBodyFields, is_given)
                                      ? "unknown operation " + quote(op) + suggestion(op, kControls)
                                      : error.what());
    }
    task.allow_only(known);
    Value::Object fields;
    for (const auto& member : task.value().as_object()) {
      if (std::ranges::count(kTaskFields, member.first) == 0) fields.push_back(member);
    }
    return fields;
  }

  const DagContext& context_;
  const DagOrigin& origin_;
  Graph& graph_;
  std::span<const Value> tasks_;
  bool is_body_;
  std::vector<std::string> names_;
  graph::NameIndex positions_;
};

// Looks through tasks that have yet to be checked for the first that writes a name.
class WriterSearch {
 public:
  WriterSearch(const Value& name, std::vector<std::string_view>& others)
      : name_(name), others_(others) {}

  // What to say of it, or nothing. `around` is the task whose body this is.
  std::string find_in(const Value* list, const std::string& around) {
    if (list == nullptr || !list->is<Value::List>()) return {};
    const Value::List& tasks = list->as_list();
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      if (!tasks[i].is<Value::Object>()) continue;
      const Value::Object& task = tasks[i].as_object();
      if (writes_it(task)) {
        if (around.empty() || is_read_in(tasks)) {
          return fmt::format(" before task {} creates it", label_of(task, i));
        }
        return fmt::format(
            R"(, which a body of task {} makes for its own use; declare it in "buffers")", around);
      }
      for (const std::string_view field : kBodyFields) {
        const Value* body = find(task, field);
        std::string found = body != nullptr ? find_in(body, label_of(task, i)) : "";
        if (!found.empty()) return found;
      }
    }
    return {};
  }

 private:
  static std::string label_of(const Value::Object& task, std::size_t position) {
    const auto text = [&](std::string_view field) {
      const Value* value = find(task, field);
      return value != nullptr && value->is<std::string>() ? value->as_string() : "";
    };
    return quote(text("id").empty() ? fmt::format("{}#{}", text("op"), position) : text("id"));
  }

  // Whether the use that failed is itself an input of one of these tasks.
  [[nodiscard]] bool is_read_in(const Value::List& tasks) const {
    return std::ranges::any_of(tasks, [&](const Value& task) {
      const Value* in = task.is<Value::Object>() ? find(task.as_object(), "in") : nullptr;
      return in != nullptr &&
             std::ranges::any_of(items_of(*in), [&](const Value& item) { return &item == &name_; });
    });
  }

  bool writes_it(const Value::Object& task) {
    const Value* out = find(task, "out");
    if (out == nullptr) return false;
    for (const Value& item : items_of(*out)) {
      if (item.is<std::string>()) others_.emplace_back(item.as_string());
    }
    return std::ranges::count(items_of(*out), name_) != 0;
  }

  const Value& name_;
  std::vector<std::string_view>& others_;
};

std::string why_unknown(const Section& document, const Value& name, std::string_view verb) {
  std::vector<std::string_view> known;
  if (const Value* buffers = document.find("buffers")) {
    for (const auto& member : buffers->as_object()) known.emplace_back(member.first);
  }
  std::string writer = WriterSearch(name, known).find_in(document.find("tasks"), "");
  if (!writer.empty()) return writer;
  return (verb == "writes" ? ", whose shape a kernel cannot give: declare it in \"buffers\""
                           : ", which nothing declares or writes") +
         suggestion(name.as_string(), known);
}

}  // namespace

void read_tasks(const DagContext& context, std::span<const Value> tasks) {
  TaskList(context, tasks).read();
}

const std::string& name_of(const Value& value) {
  if (value.as_string().empty()) ops::refuse("a name cannot be empty");
  return value.as_string();
}

BufferId buffer_named(const DagContext& context, const Value& name, std::string_view who,
                      std::string_view verb) {
  if (const auto buffer = context.graph.find_buffer(name.as_string())) return *buffer;
  fail(context.document.origin(), name,
       fmt::format("{} {} {}{}", who, verb, quote(name.as_string()),
                   why_unknown(context.document, name, verb)));
}

}  // namespace launcher::format
