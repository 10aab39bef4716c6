#include "tools/cli/plan_printer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ipc/protocol/json.hpp"
#include "launcher/inspect.hpp"
#include "launcher/text.hpp"

namespace launcher::cli {
namespace {

/// A task can wait for thousands of others.
constexpr std::size_t kMaxNamedWaits = 8;

constexpr std::array kStreamColors{"#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6",
                                   "#fb9a99", "#ffff99", "#8dd3c7", "#d9d9d9"};

std::string summary(const PlanSummary& plan) {
  return fmt::format("{} in {} on {}, {}", count_of(plan.tasks.size(), "task"),
                     count_of(plan.chains, "chain"), count_of(plan.streams, "stream"),
                     count_of(plan.waits, "wait"));
}

std::string describe_task(const PlannedTask& task, const PlanSummary& plan) {
  if (task.waits_for.empty()) {
    return fmt::format("  {:<16} {}\n", printable(task.id), printable(task.op));
  }
  std::string text =
      fmt::format("  {:<16} {:<8} waits for", printable(task.id), printable(task.op));
  const std::size_t named = std::min(task.waits_for.size(), kMaxNamedWaits);
  for (std::size_t i = 0; i < named; ++i) {
    const PlannedTask& other = plan.tasks[index_of(task.waits_for[i])];
    text += fmt::format("{} {} (stream {})", i > 0 ? "," : "", printable(other.id), other.stream);
  }
  if (task.waits_for.size() > named) {
    text += fmt::format(" and {} more", task.waits_for.size() - named);
  }
  return text + '\n';
}

/// Inside a quoted label Graphviz gives meaning to backslashes and to HTML entities.
std::string dot_text(std::string_view name) {
  std::string text;
  for (const char character : printable(name)) {
    if (character == '"' || character == '\\') text += '\\';
    text += character;
    if (character == '&') text += "amp;";
  }
  return text;
}

// The names of its nodes start with `prefix`. Each body is a cluster.
std::string dot_statements(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion,
                           const std::string& prefix) {
  const std::string& name = graph.name();
  std::string text =
      fmt::format("  label=\"{}{}, peak memory {}\";\n", name.empty() ? "" : dot_text(name) + ": ",
                  summary(plan), format_bytes(plan.peak_bytes));
  for (std::uint32_t i = 0; i < plan.tasks.size(); ++i) {
    const PlannedTask& task = plan.tasks[i];
    text += fmt::format("  {}{} [label=\"{}\\n{}, stream {}\", fillcolor=\"{}\"];\n", prefix, i,
                        dot_text(task.id), dot_text(task.op), task.stream,
                        kStreamColors.at(task.stream % kStreamColors.size()));
    std::vector<TaskId> waits = task.waits_for;
    std::ranges::sort(waits);
    for (const TaskId before : task.depends_on) {
      const bool is_wait = std::ranges::binary_search(waits, before);
      text += fmt::format("  {0}{1} -> {0}{2}{3};\n", prefix, index_of(before), i,
                          is_wait ? " [style=dashed, label=\" wait\"]" : "");
    }
    const std::vector<Graph> bodies = bodies_of(graph, TaskId{i});
    for (const Graph& body : bodies) {
      if (body.task_count() == 0) continue;
      const std::string inner = fmt::format("{}{}b{}t", prefix, i, &body - bodies.data());
      text += fmt::format(
          "  subgraph cluster_{0} {{\n{1}  }}\n  {2}{3} -> {0}0 [style=dotted];\n", inner,
          dot_statements(body, describe_plan(body), describe_fusion(body), inner), prefix, i);
    }
  }
  for (std::size_t i = 0; i < fusion.groups.size(); ++i) {
    text += fmt::format(R"(  subgraph cluster_{}{} {{ label="fused"; style=dotted;)", prefix, i);
    for (const TaskId task : fusion.groups[i].tasks)
      text += fmt::format(" {}{};", prefix, index_of(task));
    text += " }\n";
  }
  return text;
}

void write_ids(ipc::JsonWriter& json, const std::vector<TaskId>& tasks, const PlanSummary& plan) {
  json.open_list();
  for (const TaskId task : tasks) json.value(plan.tasks[index_of(task)].id);
  json.close_list();
}

std::string describe_groups(const Graph& graph, const PlanSummary& plan,
                            const FusionSummary& fusion) {
  if (fusion.groups.empty()) return "";
  std::string text = fmt::format("fused: {}, peak memory {}\n", count_of(fusion.tasks, "task"),
                                 format_bytes(fusion.peak_bytes));
  for (const FusedGroup& group : fusion.groups) {
    const char* separator = "  one kernel for ";
    for (const TaskId task : group.tasks) {
      text += std::exchange(separator, ", ") + printable(plan.tasks[index_of(task)].id);
    }
    separator = "; it never stores ";
    for (const BufferId buffer : group.unstored) {
      text += std::exchange(separator, ", ") + printable(graph.buffer_name(buffer));
    }
    text += '\n';
  }
  return text;
}

void write_bodies(ipc::JsonWriter& json, const std::vector<Graph>& bodies) {
  if (bodies.empty()) return;
  json.key("bodies").open_list();
  for (const Graph& body : bodies) {
    std::string text = plan_as_json(body, describe_plan(body), describe_fusion(body));
    text.pop_back();
    json.raw(text);
  }
  json.close_list();
}

}  // namespace

std::string indented(std::string_view lines) {
  std::string text;
  for (const char character : lines) {
    if (!text.empty() && text.back() == '\n') text += "  ";
    text += character;
  }
  return text;
}

std::string plan_as_text(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion) {
  const std::string& name = graph.name();
  std::string text = name.empty() ? "" : printable(name) + ": ";
  text += fmt::format("{}\npeak memory: {} ({} without sharing)\n", summary(plan),
                      format_bytes(plan.peak_bytes), format_bytes(plan.unshared_bytes));
  std::vector<std::string> streams(plan.streams);
  for (const PlannedTask& task : plan.tasks) streams.at(task.stream) += describe_task(task, plan);
  for (std::size_t stream = 0; stream < streams.size(); ++stream) {
    text += fmt::format("stream {}\n{}", stream, streams[stream]);
  }
  text += describe_groups(graph, plan, fusion);
  for (std::uint32_t task = 0; task < graph.task_count(); ++task) {
    for (const Graph& body : bodies_of(graph, TaskId{task})) {
      if (body.task_count() == 0) continue;
      text += indented("body of " + plan_as_text(body, describe_plan(body), describe_fusion(body)));
    }
  }
  return text;
}

std::string plan_as_dot(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion) {
  return "digraph plan {\n  node [shape=box, style=\"rounded,filled\"];\n" +
         dot_statements(graph, plan, fusion, "t") + "}\n";
}

std::string plan_as_json(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion) {
  const std::string& name = graph.name();
  std::string text;
  ipc::JsonWriter json(text);
  json.open_object().field("name", name).field("streams", plan.streams);
  json.field("chains", plan.chains).field("waits", plan.waits);
  json.field("peak_bytes", plan.peak_bytes).field("unshared_bytes", plan.unshared_bytes);
  json.key("tasks").open_list();
  for (const PlannedTask& task : plan.tasks) {
    json.open_object().field("id", task.id).field("op", task.op);
    json.field("stream", task.stream).field("chain", task.chain);
    write_ids(json.key("depends_on"), task.depends_on, plan);
    write_ids(json.key("waits_for"), task.waits_for, plan);
    write_bodies(json, bodies_of(graph, static_cast<TaskId>(&task - plan.tasks.data())));
    json.close_object();
  }
  json.close_list().key("fusion").open_object().field("tasks", fusion.tasks);
  json.field("peak_bytes", fusion.peak_bytes).key("groups").open_list();
  for (const FusedGroup& group : fusion.groups) {
    write_ids(json.open_object().key("tasks"), group.tasks, plan);
    json.key("unstored").open_list();
    for (const BufferId buffer : group.unstored) json.value(graph.buffer_name(buffer));
    json.close_list().close_object();
  }
  json.close_list().close_object().close_object().end_line();
  return text;
}

}  // namespace launcher::cli
