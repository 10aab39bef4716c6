#include "graph/alarm.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::graph {
namespace {

bool is_integer_call(const Call& call, std::string_view op) {
  return call.operation->name == op && is_integer(call.arguments.outputs.front().dtype);
}

std::string cause_of(const Structure& structure, const Task& task) {
  if (task.control != kNone) return cause_of_overrun(structure, structure.controls[task.control]);
  const Call& call = structure.calls[task.call];
  if (has_indices(call)) {
    const Value* axis = find(call.arguments.fields, "axis");
    return fmt::format("an index in {} is out of range for {}{}",
                       quote(structure.buffer_name(task.reads[1])),
                       axis != nullptr ? fmt::format("axis {} of ", axis->as_integer()) : "",
                       to_string(structure.buffer(task.reads[0]).type));
  }
  if (is_integer_call(call, "pow")) {
    return R"(an integer cannot be raised to a negative power; "cast" the inputs to float64)";
  }
  if (!is_integer_call(call, "sum")) {
    return fmt::format(
        R"(integer division by zero, which {} holds; replace its zeros first, or "cast" the inputs )"
        "to float64",
        quote(structure.buffer_name(task.reads.back())));
  }
  const BufferId out = task.writes.front();
  const DType dtype = structure.buffer(out).type.dtype;
  return fmt::format(R"(the sum written to {} does not fit in {}; "cast" its input to {} first)",
                     quote(structure.buffer_name(out)), to_string(dtype),
                     dtype == DType::kInt64 ? "float64" : "int64");
}

// The failure of the task that has `mark`, here or in a body. `where` names the tasks around it.
std::optional<Error> find_failure(const Structure& structure, std::uintptr_t mark,
                                  const std::string& where) {
  for (std::size_t i = 0; i < structure.tasks.size(); ++i) {
    const Task& task = structure.tasks[i];
    const auto name = [&] { return quote(structure.task_name(i)) + where; };
    if (mark == (task.control == kNone ? mark_of(task.writes)
                                       : mark_of(structure.controls[task.control]))) {
      return Error(ErrorCode::kTaskFailed,
                   fmt::format("task {} failed: {}", name(), cause_of(structure, task)));
    }
    if (task.control == kNone) continue;
    for (const Nested& body : structure.controls[task.control].bodies) {
      if (auto failure = find_failure(*body.structure, mark, " in " + name())) return failure;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string cause_of_overrun(const Structure& structure, const Control& loop) {
  return fmt::format(R"(its condition {} still holds after {}, which is its "max_rounds")",
                     quote(structure.buffer_name(loop.condition.value_or(BufferId{}))),
                     count_of(static_cast<std::size_t>(loop.limit), "round"));
}

bool has_indices(const Call& call) {
  return call.operation->name == "take" || call.operation->name == "put";
}

bool checks_divisor(std::string_view op, const OpCall& call) {
  return op == "div" && is_integer(call.outputs.front().dtype) &&
         std::holds_alternative<TensorType>(call.inputs.back());
}

bool has_alarm(const Structure& structure) {
  return !structure.controls.empty() || std::ranges::any_of(structure.calls, [](const Call& call) {
    return is_integer_call(call, "sum") || is_integer_call(call, "pow") || has_indices(call) ||
           checks_divisor(call.operation->name, call.arguments);
  });
}

Error alarm_error(const Structure& structure, std::uintptr_t mark) {
  if (auto failure = find_failure(structure, mark, "")) return *failure;
  return find_failure(structure.as_written(), mark, "")
      .value_or(Error(ErrorCode::kInternal, "a task failed, and its mark is unknown"));
}

}  // namespace launcher::graph
