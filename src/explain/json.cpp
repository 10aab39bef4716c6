// The JSON that other programs read: the report, and Chrome's trace format.
#include <cmath>
#include <nlohmann/json.hpp>

#include "explain/rows.hpp"
#include "launcher/explain.hpp"
#include "trace/schema.hpp"

namespace launcher {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kWorkers = 1;
constexpr int kStreams = 2;

double rounded(double value) { return std::round(value * 1000) / 1000; }

// In ASCII, so that it is safe on a terminal too.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

// Events are written one by one: a tree of them would take many times the memory.
class ChromeEvents {
 public:
  void add(const Json& event) { events_ += (events_.empty() ? "" : ",") + dump(event); }

  void describe(const char* what, int process, std::size_t thread, const Json& value) {
    add({{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", value}});
  }

  [[nodiscard]] std::string text(const Json& about) const {
    return R"({"traceEvents":[)" + events_ + R"(],"displayTimeUnit":"ns","otherData":)" +
           dump(about) + "}\n";
  }

 private:
  std::string events_;
};

// Perfetto takes thread ids as unique across processes, and 0 and each process's id as special.
std::size_t thread_of(std::size_t row) { return row + 10; }

template <trace::HasSchema Record>
Json by_name(const Record& record) {
  Json object = Json::object();
  trace::for_each_named(record, [&]<typename T>(std::string_view name, const T& value) {
    Json& member = object[std::string(name)];
    if constexpr (std::is_same_v<T, Mode>) {
      member = to_string(value);
    } else if constexpr (std::is_same_v<T, double>) {
      member = rounded(value);
    } else {
      member = value;
    }
  });
  return object;
}

Json bodies_of(const Timeline& timeline) {
  Json bodies = Json::array();
  for (const Timeline& body : timeline.bodies) {
    Json tasks = Json::array();
    for (const TimedTask& task : body.tasks) {
      tasks.push_back({{"id", task.id}, {"op", task.op}, {"us", rounded(task.run.length_us())}});
    }
    bodies.push_back({{"task", body.name},
                      {"rounds", body.rounds},
                      {"tasks", tasks},
                      {"bodies", bodies_of(body)}});
  }
  return bodies;
}

void add_row(ChromeEvents& events, const explaining::Row& row, const Timeline& timeline) {
  const int process = row.is_worker ? kWorkers : kStreams;
  const std::size_t thread = thread_of(row.slices.front().row);
  events.describe("thread_name", process, thread, {{"name", row.name}});
  events.describe("thread_sort_index", process, thread, {{"sort_index", thread}});
  for (const explaining::Slice& slice : row.slices) {
    const double begin_us = rounded(slice.time.begin_us);
    Json event{{"ph", "X"},
               {"name", slice.name},
               {"cat", row.is_worker ? "launch" : "task"},
               {"pid", process},
               {"tid", thread},
               {"ts", begin_us},
               {"dur", rounded(rounded(slice.time.end_us) - begin_us)}};
    if (!row.is_worker) event["args"] = by_name(timeline.tasks[slice.task]);
    events.add(event);
  }
}

}  // namespace

std::string chrome_trace(const Timeline& timeline) {
  const Timeline whole = explaining::with_bodies(timeline);
  const explaining::Rows rows = explaining::rows_of(whole);
  ChromeEvents events;
  events.describe("process_name", kWorkers, 0, {{"name", "launches"}});
  events.describe("process_name", kStreams, 0, {{"name", whole.device}});
  for (const explaining::Row& row : rows.rows) add_row(events, row, whole);
  for (std::size_t id = 0; id < rows.waits.size(); ++id) {
    // Each end binds to the slice that encloses its time.
    const auto add_end = [&](const char* phase, const explaining::Slice& slice) {
      events.add({{"ph", phase},
                  {"bp", "e"},
                  {"name", "wait"},
                  {"cat", "wait"},
                  {"id", id + 1},
                  {"pid", kStreams},
                  {"tid", thread_of(slice.row)},
                  {"ts", rounded((slice.time.begin_us + slice.time.end_us) / 2)}});
    };
    add_end("s", rows.waits[id].from);
    add_end("f", rows.waits[id].to);
  }
  return events.text(by_name(whole));
}

std::string report_json(const Explanation& explanation) {
  const Evidence& evidence = explanation.evidence;
  Json findings = Json::array();
  for (const Finding& finding : explanation.findings) {
    findings.push_back({{"code", to_string(finding.code)},
                        {"tasks", finding.tasks},
                        {"labels", finding.labels},
                        {"evidence", finding.evidence},
                        {"advice", finding.advice}});
  }
  Json path = Json::array();
  for (const TaskId task : explanation.critical_path) {
    path.push_back(evidence.serial.timeline.tasks[index_of(task)].id);
  }
  Json trials = Json::array();
  for (const Trial& trial : evidence.trials) trials.push_back(by_name(trial));
  Json fused = Json::array();
  for (const TimedTask& task : evidence.chosen.timeline.tasks) {
    if (!task.fused.empty()) fused.push_back(task.fused);
  }
  return dump({{"verdict", to_string(explanation.verdict)},
               {"speedup_over_serial", rounded(explanation.speedup_over_serial)},
               {"findings", findings},
               {"best_speedup", rounded(explanation.best_speedup)},
               {"name", evidence.serial.timeline.name},
               {"device", evidence.device.name},
               {"mode", to_string(evidence.chosen.timeline.mode)},
               {"elapsed_us", rounded(evidence.chosen.elapsed_us)},
               {"serial_us", rounded(evidence.serial.elapsed_us)},
               {"work_us", rounded(explanation.work_us)},
               {"critical_path_us", rounded(explanation.critical_path_us)},
               {"critical_path", path},
               {"trials", trials},
               {"fused", fused},
               {"bodies", bodies_of(evidence.chosen.timeline)},
               {"warnings", explanation.warnings}}) +
         '\n';
}

}  // namespace launcher
