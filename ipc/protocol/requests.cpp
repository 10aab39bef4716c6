#include "ipc/protocol/requests.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <utility>

#include "ipc/protocol/json.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<std::string_view>;

Error refusal(const std::string& message) { return {ErrorCode::kInvalidRequest, message}; }

Error unknown(std::string_view kind, std::string_view name, Names known) {
  std::string hint = suggestion(name, std::span(known.begin(), known.size()));
  if (hint.empty()) hint = fmt::format(" (known: {})", fmt::join(known, ", "));
  return refusal(fmt::format("unknown {} {}{}", kind, quote(name), hint));
}

void allow_only(const Value::Object& fields, Names known) {
  for (const auto& field : fields) {
    if (std::ranges::find(known, field.first) == known.end()) {
      throw unknown("field", field.first, known);
    }
  }
}

/// Calls `read` if the field is there, and puts the field's name in what it throws.
template <typename Read>
bool read_field(const Value::Object& fields, std::string_view name, const Read& read) {
  const Value* value = find(fields, name);
  if (value == nullptr) return false;
  try {
    read(*value);
  } catch (const Error& error) {
    throw refusal(fmt::format("field {}: {}", quote(name), error.what()));
  }
  return true;
}

fs::path absolute_path(const Value& value) {
  const std::string& text = value.as_string();
  if (!text.starts_with('/') || text.find('\0') != std::string::npos) {
    throw refusal(quote(text) + " is not an absolute path");
  }
  return text;
}

DagSource read_dag_source(Value::Object& fields) {
  DagSource dag;
  int forms = 0;
  for (auto& field : fields) {
    if (field.first == "dag") dag.content = std::move(field.second);
    if (field.first == "dag" || field.first == "text" || field.first == "file") ++forms;
  }
  if (forms != 1) throw refusal(R"(submit needs exactly one of "dag", "text" and "file")");
  read_field(fields, "text", [&](const Value& text) { dag.content = DagText{text.as_string()}; });
  read_field(fields, "file", [&](const Value& value) {
    const fs::path file = absolute_path(value);
    dag = {DagFile{file}, {file.string(), file.parent_path()}};
  });
  read_field(fields, "source", [&](const Value& name) { dag.origin.source = name.as_string(); });
  read_field(fields, "directory",
             [&](const Value& path) { dag.origin.directory = absolute_path(path); });
  return dag;
}

RunSettings read_settings(const Value::Object& fields) {
  RunSettings settings;
  read_field(fields, "mode",
             [&](const Value& mode) { settings.mode = parse_mode(mode.as_string()); });
  read_field(fields, "events", [&](const Value& value) {
    const std::string& events = value.as_string();
    if (events != "task" && events != "job") throw unknown("value", events, {"task", "job"});
    settings.task_events = events == "task";
  });
  read_field(fields, "repeat", [&](const Value& repeat) {
    settings.repeat = repeat.as_integer();
    if (settings.repeat < 1 || settings.repeat > kMaxRepeat) {
      throw refusal(fmt::format("{} is not from 1 to {}", settings.repeat, kMaxRepeat));
    }
  });
  read_field(fields, "out", [&](const Value& out) { settings.out = absolute_path(out); });
  return settings;
}

Request read_request(Value::Object& fields) {
  std::string kind;
  if (!read_field(fields, "request", [&](const Value& value) { kind = value.as_string(); })) {
    const std::array<std::string_view, 1> wanted{"request"};
    for (const auto& field : fields) {
      if (!suggestion(field.first, wanted).empty())
        throw unknown("field", field.first, {"request"});
    }
    throw refusal(R"(the field "request" is missing)");
  }
  if (kind == "submit") {
    allow_only(fields, {"request", "id", "dag", "text", "file", "source", "directory", "mode",
                        "events", "repeat", "out"});
    return SubmitRequest{read_dag_source(fields), read_settings(fields)};
  }
  if (kind == "cancel") {
    allow_only(fields, {"request", "id", "job"});
    CancelRequest cancel;
    if (!read_field(fields, "job", [&](const Value& job) { cancel.job = job.as_integer(); })) {
      throw refusal(R"(cancel needs the field "job")");
    }
    return cancel;
  }
  if (kind != "status" && kind != "stop") {
    throw unknown("request", kind, {"submit", "cancel", "status", "stop"});
  }
  allow_only(fields, {"request", "id"});
  return kind == "status" ? Request(StatusRequest{}) : Request(StopRequest{});
}

RequestId read_id(const Value::Object& fields, std::string_view line) {
  RequestId id;
  const Value* value = find(fields, "id");
  if (value == nullptr) return id;
  if (value->is<std::int64_t>() || value->is<std::string>()) {
    JsonWriter(id.json).value(*value);
  } else {
    // Read it again from the text: a Value rounds the upper half of the unsigned 64-bit range.
    id.json = salvage_member(line, "id");
  }
  if (id.json.size() > kMaxIdBytes) {
    throw refusal(fmt::format(R"(field "id": it is longer than {} bytes)", kMaxIdBytes));
  }
  return id;
}

void write_exact(JsonWriter& json, std::string_view name, const std::string& text) {
  if (!is_utf8(text)) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("cannot send {} to the daemon: it is not UTF-8", quote(text)));
  }
  json.field(name, text);
}

void write_fields(JsonWriter& json, const SubmitRequest& submit) {
  const auto& [content, origin] = submit.dag;
  const RunSettings& settings = submit.settings;
  json.field("request", "submit").field("source", origin.source);
  write_exact(json, "directory", fs::absolute(origin.directory).string());
  json.field("mode", to_string(settings.mode))
      .field("events", settings.task_events ? "task" : "job")
      .field("repeat", settings.repeat);
  if (!settings.out.empty()) write_exact(json, "out", settings.out.string());
  if (const auto* text = std::get_if<DagText>(&content)) {
    write_exact(json, "text", text->text);
  } else if (const auto* file = std::get_if<DagFile>(&content)) {
    write_exact(json, "file", file->path.string());
  } else {
    json.field("dag", std::get<Value>(content));
  }
}
void write_fields(JsonWriter& json, CancelRequest cancel) {
  json.field("request", "cancel").field("job", cancel.job);
}
void write_fields(JsonWriter& json, StatusRequest /*status*/) { json.field("request", "status"); }
void write_fields(JsonWriter& json, StopRequest /*stop*/) { json.field("request", "stop"); }

}  // namespace

Request parse_request(std::string_view line, RequestId& id) {
  Value document;
  try {
    document = parse_json(line, "request");
  } catch (const Error& error) {
    id.json = salvage_member(line, "id");
    if (id.json.size() > kMaxIdBytes) id = {};
    throw refusal(error.what());
  }
  auto* fields = std::get_if<Value::Object>(&document.data());
  if (fields == nullptr) throw refusal(R"(a request is an object, such as {"request": "status"})");
  id = read_id(*fields, line);
  return read_request(*fields);
}

std::string encode_request(const Request& request, const RequestId& id) {
  std::string line;
  JsonWriter json(line);
  json.open_object();
  if (!id.json.empty()) json.key("id").raw(id.json);
  std::visit([&](const auto& fields) { write_fields(json, fields); }, request);
  json.close_object().end_line();
  return line;
}

}  // namespace launcher::ipc
