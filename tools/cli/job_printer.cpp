#include "tools/cli/job_printer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ipc/protocol/json.hpp"
#include "launcher/text.hpp"
#include "tools/cli/console.hpp"

namespace launcher::cli {
namespace {

constexpr std::int64_t kMaxListedTasks = 40;
constexpr std::size_t kMaxShownValues = 16;

/// Appends nested lists until `room` values are used up.
void append_values(std::string& text, const Value& data, std::size_t& room) {
  if (!data.is<Value::List>() || data.as_list().empty()) {
    std::string value;
    ipc::JsonWriter(value).value(data);
    std::erase(value, '"');
    text += value;
    --room;
    return;
  }
  const char* separator = "[";
  for (const Value& item : data.as_list()) {
    text += separator;
    separator = ", ";
    if (room == 0) {
      text += "...";
      break;
    }
    append_values(text, item, room);
  }
  text += ']';
}

void show_output(const std::string& name, const Value::Object& output) {
  const TensorType type = type_in(output);
  std::string line = fmt::format("{}: {}", printable(name), to_string(type));
  std::size_t room = kMaxShownValues;
  const Value* data = find(output, "data");
  if (data != nullptr) append_values(line += " = ", *data, room);
  if (const Value* file = find(output, "file")) {
    line += ", saved as " + printable(file->as_string());
  } else if (data == nullptr) {
    line += ", too large to print (--out DIR saves it)";
  } else if (type.elements() > kMaxShownValues) {
    line += " (--json or --out DIR gives all)";
  }
  print_line(line);
}

}  // namespace

TensorType type_in(const Value::Object& fields) {
  TensorType type;
  if (const Value* dtype = find(fields, "dtype")) type.dtype = parse_dtype(dtype->as_string());
  if (const Value* shape = find(fields, "shape")) {
    for (const Value& length : shape->as_list()) type.shape.push_back(length.as_integer());
  }
  return type;
}

std::string describe_device(const ipc::Event& event) {
  std::string text = fmt::format("{} ({})", event.text("device"), event.text("device_description"));
  if (event.has("device_reason")) text += ": " + event.text("device_reason");
  return printable(text);
}

void JobPrinter::show(const ipc::Event& event) {
  const std::string kind = event.kind();
  if (kind == "accepted") show_accepted(event);
  if (kind == "task") show_task(event);
  if (kind == "progress")
    loop_ = {event.text("task"), event.integer("rounds"), event.integer("limit")};
  if (kind == "job") show_job(event);
  if (event.is_last()) {
    bar_.hide();
  } else {
    show_progress();
  }
}

void JobPrinter::show_progress() {
  if (!is_accepted_) {
    bar_.update("loading");
  } else if (loop_) {
    bar_.update(loop_->rounds, loop_->limit, "rounds of " + printable(loop_->id));
  } else if (repeat_ > 1) {
    bar_.update(runs_done_, repeat_, "runs");
  } else {
    bar_.update(tasks_ended_, tasks_, "tasks");
  }
}

void JobPrinter::show_accepted(const ipc::Event& event) {
  if (runs_done_ > 0) return;
  is_accepted_ = true;
  tasks_ = event.integer("tasks");
  bar_.hide();
  print_line(fmt::format("job {}: {}{}", event.integer("job"),
                         event.has("name") ? printable(event.text("name")) + ", " : "",
                         count_of(tasks_, "task")));
  print_line("device: " + describe_device(event));
}

void JobPrinter::show_task(const ipc::Event& event) {
  const std::string state = event.text("state");
  if (loop_ && loop_->id == event.text("task")) loop_.reset();
  const bool among_first = ++tasks_ended_ <= kMaxListedTasks;
  if (!among_first && (state != "failed" || ++failures_listed_ > kMaxListedTasks)) {
    ++unlisted_tasks_[state];
    return;
  }
  std::vector<std::string> details;
  for (const char* place : {"worker", "stream"}) {
    const std::int64_t number = event.integer(place);
    if (number >= 0) details.push_back(fmt::format("{} {}", place, number));
  }
  if (event.has("rounds")) details.push_back(count_of(event.integer("rounds"), "round"));
  if (event.has("message")) details.push_back(printable(event.text("message")));
  std::string line = fmt::format("  {:<9} {:<16} {}", state, printable(event.text("task")),
                                 fmt::join(details, ", "));
  line.erase(line.find_last_not_of(' ') + 1);
  bar_.hide();
  print_line(line);
}

void JobPrinter::show_job(const ipc::Event& event) {
  for (const std::string& warning : event.texts("warnings")) {
    if (!warnings_.insert(warning).second) continue;
    bar_.hide();
    print_warning(warning);
  }
  const std::string state = event.text("state");
  const std::string mode = event.text("mode") + (event.at("fused").as_bool() ? ", fused" : "");
  const double elapsed_us = event.at("elapsed_us").as_number();
  if (state == "done") {
    if (++runs_done_ == 1) first_run_us_ = elapsed_us;
    const bool settled = event.at("settled").as_bool();
    if (mode != mode_ || (asked_mode_ == Mode::kAuto && settled != settled_)) times_us_.clear();
    mode_ = mode;
    settled_ = settled;
    times_us_.push_back(elapsed_us);
  }
  if (!event.is_last()) return;

  bar_.hide();
  show_unlisted_tasks();
  if (repeat_ == 1) {
    print_line(fmt::format("{} {} {}, mode {}", state, state == "done" ? "in" : "after",
                           format_time(elapsed_us), mode));
  } else {
    if (runs_done_ > 0) show_run_times();
    if (state != "done") print_line(fmt::format("{} in run {}", state, runs_done_ + 1));
  }
  if (!event.has("outputs")) return;
  for (const auto& [name, output] : event.at("outputs").as_object()) {
    show_output(name, output.as_object());
  }
}

void JobPrinter::show_unlisted_tasks() const {
  if (unlisted_tasks_.empty()) return;
  std::vector<std::string> counts;
  counts.reserve(unlisted_tasks_.size());
  for (const auto& [state, count] : unlisted_tasks_) {
    counts.push_back(fmt::format("{} more {}", count, state));
  }
  print_line(fmt::format("  ... and {} (--json lists all)", fmt::join(counts, ", ")));
}

void JobPrinter::show_run_times() const {
  std::vector<double> times = times_us_;
  std::ranges::sort(times);
  const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  std::string choice;
  if (asked_mode_ == Mode::kAuto) choice = settled_ ? " (settled)" : " (not settled yet)";
  print_line(fmt::format("{} done, the first in {}", count_of(runs_done_, "run"),
                         format_time(first_run_us_)));
  print_line(fmt::format("median {}, mode {}{}; the last {} took {} to {}", format_time(median),
                         mode_, choice, count_of(times.size(), "run"), format_time(times.front()),
                         format_time(times.back())));
}

}  // namespace launcher::cli
