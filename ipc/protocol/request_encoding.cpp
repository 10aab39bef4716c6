// Writes requests, for clients.
#include <fmt/core.h>

#include "ipc/protocol/json.hpp"
#include "ipc/protocol/request_kinds.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;

void write_exact(JsonWriter& json, std::string_view name, const std::string& text) {
  json.key(name).exact_value(text);
}

void write(JsonWriter& json, const DagSource& dag) {
  json.field("source", dag.origin.source);
  write_exact(json, "directory", fs::absolute(dag.origin.directory).string());
  if (const auto* text = std::get_if<DagText>(&dag.content)) {
    write_exact(json, "text", text->text);
  } else if (const auto* file = std::get_if<DagFile>(&dag.content)) {
    write_exact(json, "file", file->path.string());
  } else {
    json.field("dag", std::get<Value>(dag.content));
  }
}

void write(JsonWriter& json, const RunSettings& settings) {
  if (settings.mode != Mode::kAuto) json.field("mode", to_string(settings.mode));
  if (!settings.task_events) json.field("events", "job");
  if (settings.repeat != 1) json.field("repeat", settings.repeat);
  if (!settings.out.empty()) write_exact(json, "out", settings.out.string());
  if (!settings.trace.empty()) write_exact(json, "trace", settings.trace.string());
  if (settings.fusion != Fusion::kAuto) json.field("fusion", to_string(settings.fusion));
  if (settings.priority != 0) json.field("priority", settings.priority);
  if (settings.timeout.count() != 0) json.field("timeout_ms", settings.timeout.count());
  if (!settings.after.empty()) json.field("after", settings.after);
  if (settings.after_event != 0) json.field("after_event", settings.after_event);
  if (settings.umask) json.field("umask", static_cast<int>(*settings.umask));
  if (settings.accept_partial) json.field("accept_partial", true);
  if (settings.progress) json.field("progress", true);
}

void write(JsonWriter& json, const Place& place) {
  json.open_object().field("handle", place.handle).field("offset", place.offset_bytes);
  if (place.type)
    json.field("dtype", to_string(place.type->dtype)).field("shape", place.type->shape);
  json.close_object();
}

void write(JsonWriter& json, const std::variant<Place, Value>& either) {
  if (const auto* place = std::get_if<Place>(&either)) {
    write(json, *place);
  } else {
    json.value(std::get<Value>(either));
  }
}

void write(JsonWriter& json, const RunData& data) {
  const auto write_members = [&](std::string_view name, const auto& members) {
    if (members.empty()) return;
    json.key(name).open_object();
    for (const auto& member : members) write(json.key(member.first), member.second);
    json.close_object();
  };
  write_members("inputs", data.inputs);
  write_members("bind", data.bind);
  write_members("outputs", data.outputs);
}

std::string hexadecimal(const IpcHandle& handle) {
  std::string text;
  for (const std::byte byte : handle) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

void write_fields(JsonWriter& json, const SubmitRequest& submit) {
  write(json, submit.settings);
  write(json, submit.data);
  write(json, submit.dag);
}
void write_fields(JsonWriter& json, const PrepareRequest& prepare) { write(json, prepare.dag); }
void write_fields(JsonWriter& json, const RunRequest& run) {
  write(json.field("handle", run.handle), run.settings);
  write(json, run.data);
}
void write_fields(JsonWriter& json, const StoreRequest& store) {
  write_exact(json, "name", store.name);
  json.field("buffer", store.buffer).field("keep", store.keep);
  if (store.from) write(json.key("from"), *store.from);
  if (store.replace) json.field("replace", true);
}
void write_fields(JsonWriter& json, const FetchRequest& fetch) {
  write_exact(json, "name", fetch.name);
  write_exact(json, "file", fetch.file.string());
  write(json, RunSettings{.umask = fetch.umask, .accept_partial = fetch.accept_partial});
}
void write_fields(JsonWriter& json, const ShareRequest& share) {
  if (share.pin) json.field("pin", true);
  if (share.cuda_event) json.field("cuda_event", hexadecimal(*share.cuda_event));
  if (!share.cuda_memory) return;
  json.field("cuda_memory", hexadecimal(*share.cuda_memory));
  json.field("offset", share.offset_bytes).field("size", share.size_bytes);
}
void write_fields(JsonWriter& json, const ReleaseRequest& release) {
  if (const auto* name = std::get_if<std::string>(&release.what)) {
    write_exact(json, "name", *name);
  } else {
    json.field("handle", std::get<std::int64_t>(release.what));
  }
}
void write_fields(JsonWriter& json, CancelRequest cancel) { json.field("job", cancel.job); }
template <typename Plain>
  requires std::is_empty_v<Plain>
void write_fields(JsonWriter& /*json*/, Plain /*request*/) {}

}  // namespace

std::string encode_request(const Request& request, const RequestId& id) {
  std::string line;
  JsonWriter json(line);
  json.open_object();
  if (!id.json.empty()) json.key("id").raw(id.json);
  json.field("request", kRequestKinds.at(request.index()));
  std::visit([&](const auto& fields) { write_fields(json, fields); }, request);
  json.close_object().end_line();
  return line;
}

}  // namespace launcher::ipc
