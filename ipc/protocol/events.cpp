#include "ipc/protocol/events.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "ipc/protocol/json.hpp"

namespace launcher::ipc {
namespace {

constexpr double kNanosecondsPerMicrosecond = 1000;

/// Appends one event to `lines`; `write` adds the fields after `event` and `id`.
template <typename Write>
void append_event(std::string& lines, std::string_view kind, const RequestId& id,
                  const Write& write) {
  JsonWriter json(lines);
  json.open_object().field("event", kind);
  if (!id.json.empty()) json.key("id").raw(id.json);
  write(json);
  json.close_object().end_line();
}

template <typename Write>
std::string event(std::string_view kind, const RequestId& id, const Write& write) {
  constexpr std::size_t kUsualBytes = 256;
  std::string line;
  line.reserve(kUsualBytes);
  append_event(line, kind, id, write);
  return line;
}

void write_label(JsonWriter& json, const JobLabel& label) {
  json.field("job", label.job);
  if (label.repeat > 1) json.field("run", label.run).field("repeat", label.repeat);
}

void write_device(JsonWriter& json, const DeviceInfo& device) {
  json.field("device", device.name).field("device_description", device.description);
  if (!device.reason.empty()) json.field("device_reason", device.reason);
}

void write_error(JsonWriter& json, const Error& error) {
  json.field("code", to_string(error.code())).field("message", error.what());
}

void write_element(JsonWriter& json, const Array& array, std::size_t index) {
  switch (array.type().dtype) {
    case DType::kInt64:
      json.value(array.values<std::int64_t>()[index]);
      break;
    case DType::kInt32:
    case DType::kUInt8:
    case DType::kInt8:
    case DType::kInt16:
    case DType::kUInt16:
    case DType::kUInt32:
      json.value(static_cast<std::int64_t>(array.at(index)));
      break;
    case DType::kBool:
      json.value(array.at(index) != 0);
      break;
    case DType::kFloat64:
      json.value(array.at(index));
      break;
    case DType::kFloat32:
    case DType::kFloat16:
    case DType::kBFloat16:
      json.value(static_cast<float>(array.at(index)));
      break;
  }
}

void write_nested(JsonWriter& json, const Array& array, std::size_t axis, std::size_t& index) {
  const Shape& shape = array.type().shape;
  if (axis == shape.size()) {
    write_element(json, array, index++);
    return;
  }
  json.open_list();
  for (std::int64_t i = 0; i < shape[axis]; ++i) write_nested(json, array, axis + 1, index);
  json.close_list();
}

void write_type(JsonWriter& json, const TensorType& type) {
  json.field("dtype", to_string(type.dtype)).field("shape", type.shape);
}

void write_outputs(JsonWriter& json, std::span<const NamedArray> outputs, const JobNotes& notes) {
  const std::vector<std::filesystem::path>& files = notes.files;
  const std::set<std::string_view> shared(notes.shared.begin(), notes.shared.end());
  std::size_t room = kMaxInlineValuesPerJob;
  json.key("outputs").open_object();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Array& array = outputs[i].array;
    json.key(outputs[i].name).open_object();
    write_type(json, array.type());
    if (!files.empty()) json.field("file", files[i].string());
    const std::size_t size = inline_size(array.type().shape);
    if (shared.contains(outputs[i].name)) {
      json.field("shared", true);
    } else if (size <= std::min(room, kMaxInlineValues)) {
      room -= size;
      std::size_t index = 0;
      write_nested(json.key("data"), array, 0, index);
    } else if (files.empty()) {
      json.field("omitted", R"(too large to send; "out" (--out DIR) saves the last run's outputs)");
    }
    json.close_object();
  }
  json.close_object();
}

}  // namespace

std::size_t inline_size(const Shape& shape) {
  constexpr std::size_t kTooLarge = kMaxInlineValues + 1;
  std::size_t size = 1;
  for (const std::int64_t length : shape) {
    if (length == 0) break;
    size = std::min(size * std::min(static_cast<std::size_t>(length), kTooLarge), kTooLarge);
  }
  return size;
}

std::string accepted_event(const RequestId& id, const JobLabel& label, const GraphLabel& graph,
                           const DeviceInfo& device) {
  return event("accepted", id, [&](JsonWriter& json) {
    write_label(json, label);
    if (!graph.name.empty()) json.field("name", graph.name);
    json.field("tasks", graph.tasks);
    if (label.run == 1) write_device(json, device);
  });
}

std::string task_events(const RequestId& id, std::int64_t job, std::span<const TaskEvent> tasks) {
  std::string lines;
  for (const TaskEvent& task : tasks) {
    append_event(lines, "task", id, [&](JsonWriter& json) {
      json.field("job", job).field("task", task.id).field("state", to_string(task.state));
      json.field("worker", task.worker).field("stream", task.stream);
      if (task.rounds) json.field("rounds", *task.rounds);
      if (!task.message.empty()) json.field("message", task.message);
    });
  }
  return lines;
}

std::string progress_event(const RequestId& id, std::int64_t job, const LoopCount& loop) {
  return event("progress", id, [&](JsonWriter& json) {
    json.field("job", job).field("task", loop.id);
    json.field("rounds", loop.rounds).field("limit", loop.limit);
  });
}

std::string job_event(const RequestId& id, const JobLabel& label, const DeviceInfo& device,
                      const JobResult& result, const JobNotes& notes) {
  return event("job", id, [&](JsonWriter& json) {
    write_label(json, label);
    json.field("state", to_string(result.state));
    if (result.error) write_error(json, *result.error);
    json.field("device", device.name).field("mode", to_string(result.mode));
    json.field("settled", result.settled).field("fused", result.fused);
    if (notes.restarting) json.field("restarting", true);
    json.field("elapsed_us", std::round(result.elapsed.count() * kNanosecondsPerMicrosecond) /
                                 kNanosecondsPerMicrosecond);
    if (!result.warnings.empty()) json.field("warnings", result.warnings);
    if (result.state == JobState::kDone && !notes.watched) {
      write_outputs(json, result.outputs, notes);
    }
  });
}

std::string prepared_event(const RequestId& id, std::int64_t handle, const Graph& graph) {
  return event("prepared", id, [&](JsonWriter& json) {
    json.field("handle", handle).field("tasks", graph.task_count()).key("outputs").open_object();
    for (const std::string& name : graph.output_names()) {
      write_type(json.key(name).open_object(), graph.type(*graph.find_buffer(name)));
      json.close_object();
    }
    json.close_object();
  });
}

std::string shared_event(const RequestId& id, std::int64_t handle, std::size_t size_bytes) {
  return event("shared", id,
               [&](JsonWriter& json) { json.field("handle", handle).field("size", size_bytes); });
}

std::string plain_event(const RequestId& id, std::string_view kind) {
  return event(kind, id, [](JsonWriter& /*json*/) {});
}

std::string error_event(const RequestId& id, const Error& error) {
  return event("error", id, [&](JsonWriter& json) { write_error(json, error); });
}

std::string status_event(const RequestId& id, const DaemonStatus& status) {
  return event("status", id, [&](JsonWriter& json) {
    json.field("version", version()).field("state", status.state).field("pid", status.pid);
    json.field("serving_pid", status.serving_pid).field("restarts", status.restarts);
    write_device(json, status.device);
    json.field("threads", status.launcher.threads)
        .field("hardware_queues", status.device.hardware_queues)
        .field("device_bytes", status.launcher.device_bytes)
        .field("memory_bytes", status.device.memory_bytes)
        .field("free_bytes", status.free_bytes)
        .field("buffer_count", status.memory.buffer_count)
        .field("buffer_bytes", status.memory.buffer_bytes)
        .field("shared_bytes", status.memory.shared_bytes)
        .field("handles", status.memory.handles)
        .field("clients", status.clients)
        .field("jobs", status.open_jobs)
        .field("jobs_open", status.jobs.open)
        .field("jobs_running", status.jobs.running)
        .field("jobs_done", status.jobs.done)
        .field("jobs_failed", status.jobs.failed)
        .field("jobs_cancelled", status.jobs.cancelled)
        .field("plans_cached", status.launcher.plans_cached)
        .field("plans_built", status.launcher.plans_built)
        .field("plans_reused", status.launcher.plans_reused)
        .field("replays_recorded", status.launcher.replays_recorded);
    json.key("buffers").open_object();
    for (const BufferLabel& buffer : status.memory.buffers) {
      write_type(json.key(buffer.name).open_object(), buffer.type);
      json.field("keep", buffer.kept);
      if (buffer.partial) json.field("partial", true);
      json.close_object();
    }
    json.close_object();
    if (!status.device.warnings.empty()) json.field("warnings", status.device.warnings);
  });
}

std::string cancelling_event(const RequestId& id, std::int64_t job) {
  return event("cancelling", id, [&](JsonWriter& json) { json.field("job", job); });
}

std::string stopping_event(const RequestId& id, std::size_t jobs_open) {
  return event("stopping", id, [&](JsonWriter& json) { json.field("jobs_open", jobs_open); });
}

}  // namespace launcher::ipc
