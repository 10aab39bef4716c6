#include "explain/rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "launcher/explain.hpp"
#include "launcher/text.hpp"

namespace launcher::explaining {
namespace {

// Neighbours may overlap by this much through errors of measurement alone.
constexpr double kErrorUs = 3;

using Groups = std::map<int, std::vector<Slice>>;

Interval drawable(Interval time) {
  const double begin_us = std::max(0.0, time.begin_us);
  return {begin_us, std::max(begin_us, time.end_us)};
}

// Slices that truly overlap, as those of several threads may, go on further rows of that name.
void add_rows(std::vector<Row>& rows, const Row& blank, std::vector<Slice> slices) {
  std::ranges::stable_sort(slices, {}, [](const Slice& slice) { return slice.time.begin_us; });
  const std::size_t first = rows.size();
  for (Slice& slice : slices) {
    for (slice.row = first; slice.row < rows.size(); ++slice.row) {
      Interval& last = rows[slice.row].slices.back().time;
      if (last.end_us > slice.time.begin_us + std::min(kErrorUs, last.length_us() / 2)) continue;
      last.end_us = std::min(last.end_us, slice.time.begin_us);
      break;
    }
    if (slice.row == rows.size()) rows.push_back(blank);
    rows[slice.row].slices.push_back(std::move(slice));
  }
}

Groups launches_of(const Timeline& timeline) {
  std::map<std::tuple<int, double, double>, std::vector<std::size_t>> calls;
  for (std::size_t i = 0; i < timeline.tasks.size(); ++i) {
    const TimedTask& task = timeline.tasks[i];
    if (task.ran) calls[{task.worker, task.launch.begin_us, task.launch.end_us}].push_back(i);
  }
  Groups workers;
  for (const auto& [call, tasks] : calls) {
    const TimedTask& first = timeline.tasks[tasks.front()];
    workers[first.worker].push_back(
        {tasks.size() == 1 ? first.id : fmt::format("replay of {} tasks", tasks.size()),
         drawable(first.launch), tasks.front()});
  }
  return workers;
}

std::vector<Arrow> waits_of(const Timeline& timeline, const std::vector<Row>& rows) {
  std::vector<const Slice*> runs(timeline.tasks.size());
  for (const Row& row : rows) {
    if (row.is_worker) continue;
    for (const Slice& slice : row.slices) runs[slice.task] = &slice;
  }
  std::vector<Arrow> waits;
  for (const Slice* to : runs) {
    if (to == nullptr) continue;
    for (const std::uint32_t from : timeline.tasks[to->task].waits_for) {
      if (from < runs.size() && runs[from] != nullptr) waits.push_back({*runs[from], *to});
    }
  }
  return waits;
}

}  // namespace

Timeline with_bodies(const Timeline& timeline) {
  Timeline whole = timeline;
  whole.bodies.clear();
  int streams = 0;
  for (const TimedTask& task : whole.tasks) streams = std::max(streams, task.stream + 1);
  for (const Timeline& body : timeline.bodies) {
    const auto first = static_cast<std::uint32_t>(whole.tasks.size());
    for (TimedTask& task : with_bodies(body).tasks) {
      task.id = body.name + '/' + task.id;
      if (task.ran) task.stream += streams;
      for (std::uint32_t& parent : task.depends_on) parent += first;
      for (std::uint32_t& parent : task.waits_for) parent += first;
      whole.tasks.push_back(std::move(task));
    }
  }
  return whole;
}

Rows rows_of(const Timeline& timeline) {
  Rows result{
      .title = fmt::format(
          "{}{} in {} on {}: {} traced", timeline.name.empty() ? "" : quote(timeline.name) + ", ",
          count_of(timeline.tasks.size(), "task"), to_string(timeline.mode),
          timeline.device_description.empty() ? timeline.device : timeline.device_description,
          format_time(timeline.elapsed_us))};
  for (auto& [worker, slices] : launches_of(timeline)) {
    add_rows(result.rows, {worker < 0 ? "other thread" : fmt::format("worker {}", worker), true},
             std::move(slices));
  }
  Groups streams;
  for (std::size_t i = 0; i < timeline.tasks.size(); ++i) {
    const TimedTask& task = timeline.tasks[i];
    if (task.ran) streams[task.stream].push_back({task.id, drawable(task.run), i});
  }
  for (auto& [stream, slices] : streams) {
    add_rows(result.rows, {stream < 0 ? "no stream" : fmt::format("stream {}", stream)},
             std::move(slices));
  }
  result.waits = waits_of(timeline, result.rows);
  result.end_us = std::max(result.end_us, timeline.elapsed_us);
  for (const Row& row : result.rows) {
    result.end_us = std::max(result.end_us, row.slices.back().time.end_us);
  }
  return result;
}

}  // namespace launcher::explaining
