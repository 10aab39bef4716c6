#include "graph/alarm.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>

#include "launcher/text.hpp"

namespace launcher::graph {
namespace {

bool is_integer_sum(const Call& call) {
  return call.operation->name == "sum" && is_integer(call.arguments.outputs.front().dtype);
}

std::string cause_of(const Structure& structure, const Task& task) {
  if (!is_integer_sum(structure.calls[task.call])) {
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

}  // namespace

bool checks_divisor(std::string_view op, const OpCall& call) {
  return op == "div" && is_integer(call.outputs.front().dtype) &&
         std::holds_alternative<TensorType>(call.inputs.back());
}

bool has_alarm(const Structure& structure) {
  return std::ranges::any_of(structure.calls, [](const Call& call) {
    return is_integer_sum(call) || checks_divisor(call.operation->name, call.arguments);
  });
}

Error alarm_error(const Structure& structure, std::uintptr_t mark) {
  const auto task = std::ranges::find(structure.tasks, mark,
                                      [](const Task& other) { return mark_of(other.writes); });
  assert(task != structure.tasks.end());
  const auto index = static_cast<std::size_t>(task - structure.tasks.begin());
  return {ErrorCode::kTaskFailed,
          fmt::format("task {} failed: {}", quote(structure.task_name(index)),
                      cause_of(structure, *task))};
}

}  // namespace launcher::graph
