// The report as text.
#include <fmt/core.h>

#include <algorithm>

#include "explain/facts.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

constexpr std::size_t kColumns = 100;
constexpr std::size_t kIndent = 16;

// A heading, and beside it text that is broken at spaces.
void add_entry(std::string& report, std::string_view heading, const std::string& raw) {
  const std::string whole = printable(raw);
  constexpr std::size_t kRoom = kColumns - kIndent;
  for (std::string_view text = whole; !text.empty(); heading = "") {
    std::size_t end = text.size() <= kRoom ? text.size() : text.rfind(' ', kRoom);
    if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
    report += fmt::format("{:<{}}{}\n", heading, kIndent, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

std::string path_of(const Explanation& explanation) {
  const std::vector<TaskId>& path = explanation.critical_path;
  std::string text;
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (i != 0) text += " -> ";
    if (i == 2 && path.size() > 5) {
      text += "...";
      i = path.size() - 3;
    } else {
      text += quote(explaining::label_of(explanation.evidence, index_of(path[i])));
    }
  }
  return text;
}

void add_mode(std::string& report, const Evidence& evidence) {
  const std::string_view mode = to_string(evidence.chosen.timeline.mode);
  if (evidence.requested != Mode::kAuto) {
    add_entry(report, "mode",
              evidence.requested == evidence.chosen.timeline.mode
                  ? fmt::format("{}, as asked", mode)
                  : fmt::format("{}, in place of {}", mode, to_string(evidence.requested)));
    return;
  }
  add_entry(report, "mode", fmt::format("{}: auto keeps the fastest, or serial on a tie", mode));
  std::vector<Trial> trials = evidence.trials;
  std::erase_if(trials, [](const Trial& trial) { return trial.runs == 0; });
  std::ranges::stable_sort(trials, {}, &Trial::elapsed_us);
  for (const Trial& trial : trials) {
    add_entry(report, "",
              fmt::format("{} {:>8}  {}{}", trial.chosen ? '*' : '-', format_time(trial.elapsed_us),
                          trial.description, trial.fused ? ", fused" : ""));
  }
}

void add_fused(std::string& report, const Measurement& chosen) {
  const explaining::Layout layout = explaining::layout_of(chosen);
  if (layout.fused_kernels == 0) return;
  const TimedTask& largest = *std::ranges::max_element(
      chosen.timeline.tasks, {}, [](const TimedTask& task) { return task.fused.size(); });
  add_entry(
      report, "fused",
      fmt::format("{} into {}; the largest is the {} from {} to {}",
                  count_of(layout.fused_tasks, "task"), count_of(layout.fused_kernels, "kernel"),
                  largest.fused.size(), quote(largest.fused.front()), quote(largest.fused.back())));
}

void add_bodies(std::string& report, const Timeline& timeline, const std::string& around) {
  constexpr std::size_t kMostNamed = 3;
  for (const Timeline& body : timeline.bodies) {
    std::vector<const TimedTask*> tasks;
    double work_us = 0;
    for (const TimedTask& task : body.tasks) {
      tasks.push_back(&task);
      work_us += task.run.length_us();
    }
    std::ranges::stable_sort(tasks, std::greater(),
                             [](const TimedTask* task) { return task->run.length_us(); });
    std::string text =
        fmt::format("{} ran {}; the last had {} of work in {}; longest:", quote(around + body.name),
                    count_of(static_cast<std::size_t>(body.rounds), "round"), format_time(work_us),
                    count_of(tasks.size(), "task"));
    for (std::size_t i = 0; i < std::min(tasks.size(), kMostNamed); ++i) {
      text += fmt::format("{} {} {}", i == 0 ? "" : ",", quote(tasks[i]->id),
                          format_time(tasks[i]->run.length_us()));
    }
    add_entry(report, "body", text);
    add_bodies(report, body, around + body.name + '/');
  }
}

void add_finding(std::string& report, const Finding& finding) {
  report += fmt::format("\n{}\n", to_string(finding.code));
  add_entry(report, "  evidence", finding.evidence);
  std::string names;
  for (auto label = finding.labels.begin(); label != finding.labels.end(); ++label) {
    if (std::find(finding.labels.begin(), label, *label) != label) continue;
    names += (names.empty() ? "" : ", ") + quote(*label);
  }
  add_entry(report, "  tasks", names);
  add_entry(report, "  next step", finding.advice);
}

}  // namespace

std::string report_text(const Explanation& explanation) {
  const Evidence& evidence = explanation.evidence;
  const std::string& name = evidence.serial.timeline.name;
  std::string report =
      printable(fmt::format("{}{} on {} ({})", name.empty() ? "" : quote(name) + ": ",
                            count_of(evidence.serial.timeline.tasks.size(), "task"),
                            evidence.device.name, evidence.device.description)) +
      "\n\n";
  add_entry(report, "verdict", std::string(to_string(explanation.verdict)));
  add_entry(
      report, "time",
      fmt::format("{}, against {} in serial: {:.2f}x", format_time(evidence.chosen.elapsed_us),
                  format_time(evidence.serial.elapsed_us), explanation.speedup_over_serial));
  add_entry(report, "best possible", fmt::format("{:.2f}x", explanation.best_speedup));
  add_entry(report, "critical path",
            fmt::format("{} of the {} of work, in {}", format_time(explanation.critical_path_us),
                        format_time(explanation.work_us),
                        count_of(explanation.critical_path.size(), "task")));
  add_entry(report, "", path_of(explanation));
  add_mode(report, evidence);
  add_fused(report, evidence.chosen);
  add_bodies(report, evidence.chosen.timeline, "");
  for (const Finding& finding : explanation.findings) add_finding(report, finding);
  if (!explanation.warnings.empty()) report += '\n';
  for (const std::string& warning : explanation.warnings) add_entry(report, "warning", warning);
  return report;
}

}  // namespace launcher
