#include "tools/cli/pass_printer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "ipc/protocol/json.hpp"
#include "launcher/inspect.hpp"
#include "launcher/text.hpp"
#include "tools/cli/plan_printer.hpp"

namespace launcher::cli {
namespace {

std::vector<std::string> origins_of(const Graph& graph, const PassSummary::Task& task) {
  std::vector<std::string> names(task.origins.size());
  std::ranges::transform(task.origins, names.begin(),
                         [&](TaskId origin) { return graph.task_name(origin); });
  return names;
}

std::string listed(const char* lead, const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += std::exchange(lead, ", ") + printable(name);
  return text;
}

void write_names(ipc::JsonWriter& json, const std::vector<std::string>& names) {
  json.open_list();
  for (const std::string& name : names) json.value(name);
  json.close_list();
}

}  // namespace

std::string passes_as_text(const Graph& graph, std::span<const PassSummary> passes) {
  std::string text;
  for (const PassSummary& pass : passes) {
    text += pass.pass.empty() ? "as written: " : "after " + pass.pass + ": ";
    text += pass.changed ? fmt::format("{}, peak memory {}\n", count_of(pass.tasks.size(), "task"),
                                       format_bytes(pass.peak_bytes))
                         : "no change\n";
    for (const PassSummary::Task& task : pass.tasks) {
      text += fmt::format("  {:<16} {:<8} {:<9}{}{}{}\n", printable(task.id), printable(task.op),
                          task.meaning, listed(" ", task.reads), listed(" -> ", task.writes),
                          task.origins.size() > 1 ? listed("; for ", origins_of(graph, task)) : "");
    }
  }
  for (std::uint32_t task = 0; task < graph.task_count(); ++task) {
    for (const Graph& body : bodies_of(graph, TaskId{task})) {
      if (body.task_count() == 0) continue;
      text += indented("body of " + printable(body.name()) + '\n' +
                       passes_as_text(body, describe_passes(body)));
    }
  }
  return text;
}

std::string passes_as_json(const Graph& graph, std::span<const PassSummary> passes) {
  std::string text;
  ipc::JsonWriter json(text);
  json.open_object().field("name", graph.name()).key("passes").open_list();
  for (const PassSummary& pass : passes) {
    json.open_object().field("pass", pass.pass).field("changed", pass.changed);
    if (pass.changed) {
      json.field("peak_bytes", pass.peak_bytes).key("tasks").open_list();
      for (const PassSummary::Task& task : pass.tasks) {
        json.open_object().field("id", task.id).field("op", task.op).field("meaning", task.meaning);
        write_names(json.key("reads"), task.reads);
        write_names(json.key("writes"), task.writes);
        write_names(json.key("origins"), origins_of(graph, task));
        json.close_object();
      }
      json.close_list();
    }
    json.close_object();
  }
  json.close_list().close_object().end_line();
  return text;
}

}  // namespace launcher::cli
