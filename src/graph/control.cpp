// The part of Graph that deals with loops and branches. A body's tasks are added like any others,
// and then cut out into a graph of their own.
#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "graph/refuse.hpp"
#include "graph/tasks.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using graph::Access;
using graph::Buffer;
using graph::Control;
using graph::kNone;
using graph::refuse;
using graph::Storage;
using graph::Structure;
using graph::Task;

// A loop's length is not known, so its cost is guessed as that of this many rounds.
constexpr std::int64_t kGuessedRounds = 16;
constexpr float kRoundUs = 5;

const std::shared_ptr<const Operation>& operation_of(Control::Kind kind) {
  const auto named = [](const char* name) {
    return std::make_shared<const Operation>(Operation{.name = name});
  };
  static const std::array operations{named("while"), named("if"), named("repeat")};
  return operations[static_cast<std::size_t>(kind)];
}

// A function knows its buffers by the ids that they had when it was added.
TaskFunction with_ids_of(const Task& task, TaskFunction function) {
  std::size_t count = 0;
  for (const auto* ids : {&task.reads, &task.writes}) {
    for (const BufferId id : *ids) count = std::max(count, index_of(id) + 1);
  }
  return [count, reads = task.reads, writes = task.writes,
          function = std::move(function)](const TaskContext& inner) {
    std::vector<void*> addresses(count);
    for (std::size_t i = 0; i < reads.size(); ++i) {
      addresses[index_of(reads[i])] = inner.addresses[index_of(inner.reads[i])];
    }
    for (std::size_t i = 0; i < writes.size(); ++i) addresses[index_of(writes[i])] = inner.out(i);
    TaskContext context = inner;
    context.reads = reads;
    context.writes = writes;
    context.addresses = addresses;
    function(context);
  };
}

// What the bodies of one task need from around it.
struct Needs {
  std::set<BufferId> reads;
  std::set<BufferId> writes;
  std::set<TaskId> after;
  float cost_us = kRoundUs;
  /// The same without inner loops, which a cancel ends by themselves.
  float unbroken_us = 0;
  bool is_replayable = true;
};

// Takes all that is added to a graph during its life back out.
class Scope {
 public:
  explicit Scope(Graph& graph)
      : graph_(graph),
        first_task_(graph.task_count()),
        first_buffer_(graph.buffer_count()),
        first_control_(Access::edit(graph).controls.size()),
        first_offer_(Access::edit(graph).offers.size()) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  ~Scope() {
    Structure& outer = Access::edit(graph_);
    outer.tasks.resize(first_task_);
    outer.controls.resize(first_control_);
    outer.offers.resize(first_offer_);
    std::erase_if(outer.outputs, [&](const graph::Output& output) {
      return is_own(outer, outer.buffer(output.buffer));
    });
    for (std::size_t i = first_buffer_; i < outer.buffers.size(); ++i) {
      if (!is_own(outer, outer.buffers[i])) continue;
      outer.buffers[i].is_ended = true;
      outer.buffers[i].name.clear();
    }
  }

  graph::Nested cut(Needs& needs) {
    const Structure& outer = Access::edit(graph_);
    for (const graph::Output& output : outer.outputs) {
      if (!is_own(outer, outer.buffer(output.buffer))) continue;
      refuse("its body's own buffer {} cannot be an output", quote(output.name));
    }
    for (std::size_t i = first_task_; i < outer.tasks.size(); ++i)
      take(outer, outer.tasks[i], needs);
    return {std::make_shared<const Structure>(std::move(body_)), std::move(imports_)};
  }

 private:
  [[nodiscard]] bool is_own(const Structure& outer, const Buffer& buffer) const {
    return index_of(buffer.root) >= first_buffer_ &&
           outer.buffer(buffer.root).storage == Storage::kTemporary;
  }

  BufferId inner_id(const Structure& outer, BufferId id) {
    if (const auto known = ids_.find(id); known != ids_.end()) return known->second;
    Buffer buffer = outer.buffer(id);
    buffer.written = buffer.has_views = false;
    if (buffer.storage == Storage::kView) {
      buffer.root = inner_id(outer, buffer.root);
      body_.buffers[index_of(buffer.root)].has_views = true;
    } else {
      if (!is_own(outer, buffer)) {
        buffer.storage = Storage::kExternal;
        imports_.push_back(id);
      }
      buffer.root = static_cast<BufferId>(body_.buffers.size());
    }
    body_.buffers.push_back(std::move(buffer));
    return ids_[id] = static_cast<BufferId>(body_.buffers.size() - 1);
  }

  void take_buffers(const Structure& outer, Task& task, Needs& needs) {
    for (auto* ids : {&task.reads, &task.writes}) {
      for (BufferId& id : *ids) {
        // A body may not run, so what it would write must keep its earlier value too.
        if (!is_own(outer, outer.buffer(id))) {
          needs.reads.insert(id);
          if (ids == &task.writes) needs.writes.insert(id);
        }
        id = inner_id(outer, id);
      }
    }
    for (const BufferId id : task.writes)
      body_.buffers[index_of(body_.buffer(id).root)].written = true;
  }

  void take_work(const Structure& outer, Task& task) {
    const auto append = [](auto& list, auto item) {
      list.push_back(std::move(item));
      return static_cast<std::uint32_t>(list.size() - 1);
    };
    if (task.call != kNone) {
      const auto [entry, is_new] = calls_.try_emplace(task.call);
      if (is_new) entry->second = append(body_.calls, outer.calls[task.call]);
      task.call = entry->second;
    }
    if (task.function != kNone) {
      task.function = append(body_.functions, with_ids_of(task, outer.functions[task.function]));
    }
    if (task.meaning != kNone) task.meaning = append(body_.meanings, outer.meanings[task.meaning]);
    if (task.control == kNone) return;
    Control control = outer.controls[task.control];
    if (control.condition) control.condition = inner_id(outer, *control.condition);
    for (graph::Nested& nested : control.bodies) {
      for (BufferId& id : nested.imports) id = inner_id(outer, id);
    }
    task.control = append(body_.controls, std::move(control));
  }

  void take(const Structure& outer, Task task, Needs& needs) {
    task.notify = false;
    needs.is_replayable = needs.is_replayable && graph::why_unrecordable(outer, task).empty();
    needs.cost_us += task.traits.cost_us;
    if (task.control == kNone || !outer.controls[task.control].is_loop())
      needs.unbroken_us += task.traits.cost_us;
    for (const TaskId earlier : std::exchange(task.after, {})) {
      if (index_of(earlier) < first_task_) {
        needs.after.insert(earlier);
      } else {
        task.after.push_back(static_cast<TaskId>(index_of(earlier) - first_task_));
      }
    }
    take_work(outer, task);
    take_buffers(outer, task, needs);
    body_.tasks.push_back(std::move(task));
  }

  Graph& graph_;
  std::size_t first_task_;
  std::size_t first_buffer_;
  std::size_t first_control_;
  std::size_t first_offer_;
  Structure body_;
  std::vector<BufferId> imports_;
  std::map<BufferId, BufferId> ids_;
  std::map<std::uint32_t, std::uint32_t> calls_;
};

void check(const Structure& structure, const Control& control, const ControlSpec& spec) {
  if (control.limit < 0) {
    refuse("\"{}\" cannot be {}", control.condition ? "max_rounds" : "times", control.limit);
  }
  Task task{.after = spec.after};
  if (control.condition) task.reads = {*control.condition};
  graph::check_uses(structure, task);
  if (!control.condition) return;
  const TensorType& type = structure.buffer(*control.condition).type;
  if (type.elements() == 1) return;
  refuse("its condition {} must have one element, but it is {}",
         quote(structure.buffer_name(*control.condition)), to_string(type));
}

TaskId add_control(Graph& owner, Control control, std::initializer_list<const Body*> bodies,
                   ControlSpec spec) {
  const std::shared_ptr<const Operation>& operation = operation_of(control.kind);
  try {
    check(Access::edit(owner), control, spec);
  } catch (...) {
    graph::blame_new_task(owner, spec.id, operation->name);
  }
  Needs needs{.after = {spec.after.begin(), spec.after.end()}};
  for (const Body* body : bodies) {
    Scope scope(owner);
    if (*body) (*body)();
    control.bodies.push_back(scope.cut(needs));
  }

  Structure& structure = Access::edit(owner);
  if (control.condition) {
    needs.reads.insert(*control.condition);
    if (structure.buffer(*control.condition).memory == Memory::kHost) needs.is_replayable = false;
  }
  const auto rounds =
      static_cast<float>(std::clamp<std::int64_t>(control.limit, 1, kGuessedRounds));
  structure.controls.push_back(std::move(control));
  structure.calls.push_back({operation});
  structure.tasks.push_back(
      {.id = std::move(spec.id),
       .reads = {needs.reads.begin(), needs.reads.end()},
       .writes = {needs.writes.begin(), needs.writes.end()},
       .after = {needs.after.begin(), needs.after.end()},
       .traits = {.replayable = needs.is_replayable && needs.unbroken_us <= graph::kMaxRecordedUs,
                  .cost_us = needs.cost_us * rounds},
       .notify = spec.notify,
       .call = static_cast<std::uint32_t>(structure.calls.size() - 1),
       .control = static_cast<std::uint32_t>(structure.controls.size() - 1)});
  return static_cast<TaskId>(structure.tasks.size() - 1);
}

}  // namespace

TaskId Graph::add_while(BufferId condition, std::int64_t max_rounds, const Body& body,
                        ControlSpec spec) {
  return add_control(*this, {Control::Kind::kWhile, condition, max_rounds}, {&body},
                     std::move(spec));
}

TaskId Graph::add_repeat(std::int64_t times, const Body& body, ControlSpec spec) {
  return add_control(*this, {Control::Kind::kRepeat, {}, times}, {&body}, std::move(spec));
}

TaskId Graph::add_if(BufferId condition, const Body& then, const Body& otherwise,
                     ControlSpec spec) {
  return add_control(*this, {Control::Kind::kIf, condition}, {&then, &otherwise}, std::move(spec));
}

}  // namespace launcher
