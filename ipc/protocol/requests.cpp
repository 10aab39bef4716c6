// Reads requests. request_encoding.cpp writes them.
#include "ipc/protocol/requests.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <initializer_list>
#include <span>
#include <utility>

#include "ipc/protocol/json.hpp"
#include "ipc/protocol/request_guard.hpp"
#include "ipc/protocol/request_kinds.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;
using Names = std::span<const std::string_view>;
using Fields = Value::Object;

constexpr auto kDagFields =
    std::to_array<std::string_view>({"dag", "text", "file", "source", "directory"});
constexpr auto kRunFields = std::to_array<std::string_view>(
    {"mode", "events", "repeat", "out", "trace", "fusion", "priority", "timeout_ms", "after",
     "after_event", "umask", "accept_partial", "progress", "inputs", "bind", "outputs"});

Error refusal(const std::string& message) { return {ErrorCode::kInvalidRequest, message}; }

Error unknown(std::string_view kind, std::string_view name, Names known) {
  std::string hint = suggestion(name, known);
  if (hint.empty()) hint = fmt::format(" (known: {})", fmt::join(known, ", "));
  return refusal(fmt::format("unknown {} {}{}", kind, quote(name), hint));
}

/// Refuses a field that is in none of `groups`, nor among `own`.
void allow_only(const Fields& fields, std::initializer_list<Names> groups,
                std::initializer_list<std::string_view> own) {
  for (const auto& field : fields) {
    const auto has_it = [&](Names names) {
      return std::ranges::find(names, field.first) != names.end();
    };
    if (has_it(own) || std::ranges::any_of(groups, has_it)) continue;
    std::vector<std::string_view> known(own);
    for (const Names names : groups) known.insert(known.end(), names.begin(), names.end());
    throw unknown("field", field.first, known);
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

template <typename Read>
void require_field(const Fields& fields, std::string_view name, const Read& read) {
  if (!read_field(fields, name, read)) throw refusal("it needs the field " + quote(name));
}

std::int64_t integer_in(const Value& value, std::int64_t least, std::int64_t most = INT64_MAX) {
  const std::int64_t number = value.as_integer();
  if (number >= least && number <= most) return number;
  throw refusal(most == INT64_MAX ? fmt::format("{} is less than {}", number, least)
                                  : fmt::format("{} is not from {} to {}", number, least, most));
}

Place read_place(const Value& value) {
  const Fields& fields = value.as_object();
  allow_only(fields, {}, {"handle", "offset", "dtype", "shape"});
  Place place;
  require_field(fields, "handle", [&](const Value& handle) { place.handle = handle.as_integer(); });
  read_field(fields, "offset", [&](const Value& at) { place.offset_bytes = integer_in(at, 0); });
  const auto type = [&]() -> TensorType& {
    return place.type ? *place.type : place.type.emplace();
  };
  read_field(fields, "dtype",
             [&](const Value& name) { type().dtype = parse_dtype(name.as_string()); });
  read_field(fields, "shape", [&](const Value& shape) {
    Shape& lengths = type().shape;
    for (const Value& length : shape.as_list()) lengths.push_back(length.as_integer());
  });
  return place;
}

IpcHandle read_cuda_handle(const Value& value) {
  const std::string& text = value.as_string();
  IpcHandle handle{};
  if (text.size() != 2 * handle.size() ||
      text.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
    throw refusal(fmt::format("expected {} hexadecimal digits", 2 * handle.size()));
  }
  for (std::size_t i = 0; i < handle.size(); ++i) {
    std::uint8_t byte = 0;
    std::from_chars(&text[2 * i], &text[2 * i] + 2, byte, 16);
    handle[i] = std::byte{byte};
  }
  return handle;
}

DagSource read_dag_source(Value::Object& fields) {
  DagSource dag;
  int forms = 0;
  for (auto& field : fields) {
    if (field.first == "dag") dag.content = std::move(field.second);
    if (field.first == "dag" || field.first == "text" || field.first == "file") ++forms;
  }
  if (forms != 1) throw refusal(R"(it needs exactly one of "dag", "text" and "file")");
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
    if (events != "task" && events != "job") {
      throw unknown("value", events, std::to_array<std::string_view>({"task", "job"}));
    }
    settings.task_events = events == "task";
  });
  read_field(fields, "repeat",
             [&](const Value& repeat) { settings.repeat = integer_in(repeat, 1, kMaxRepeat); });
  read_field(fields, "out", [&](const Value& out) { settings.out = absolute_path(out); });
  read_field(fields, "trace", [&](const Value& trace) { settings.trace = absolute_path(trace); });
  read_field(fields, "fusion",
             [&](const Value& fusion) { settings.fusion = parse_fusion(fusion.as_string()); });
  read_field(fields, "priority", [&](const Value& priority) {
    settings.priority = static_cast<int>(integer_in(priority, 0, kMaxPriority));
  });
  read_field(fields, "timeout_ms", [&](const Value& timeout) {
    settings.timeout = std::chrono::milliseconds(integer_in(timeout, 1, kMaxTimeoutMs));
  });
  read_field(fields, "after", [&](const Value& jobs) {
    for (const Value& job : jobs.as_list()) settings.after.push_back(job.as_integer());
  });
  read_field(fields, "after_event",
             [&](const Value& handle) { settings.after_event = integer_in(handle, 1); });
  read_field(fields, "umask", [&](const Value& mask) {
    settings.umask = static_cast<fs::perms>(integer_in(mask, 0, static_cast<int>(fs::perms::all)));
  });
  read_field(fields, "accept_partial",
             [&](const Value& accept) { settings.accept_partial = accept.as_bool(); });
  read_field(fields, "progress", [&](const Value& on) { settings.progress = on.as_bool(); });
  return settings;
}

bool names_a_file(const Fields& input) {
  if (!read_field(input, "file", absolute_path)) return false;
  allow_only(input, {}, {"file", "key"});
  read_field(input, "key", std::mem_fn(&Value::as_string));
  return true;
}

RunData read_data(const Fields& fields) {
  RunData data;
  const auto read_into = [](auto& list, bool takes_files) {
    return [&list, takes_files](const Value& members) {
      for (const auto& member : members.as_object()) {
        if (member.second.is<Fields>() &&
            !(takes_files && names_a_file(member.second.as_object()))) {
          list.emplace_back(member.first, read_place(member.second));
        } else {
          list.emplace_back(member.first, member.second);
        }
      }
    };
  };
  read_field(fields, "inputs", read_into(data.inputs, true));
  read_field(fields, "bind", read_into(data.bind, false));
  read_field(fields, "outputs", [&](const Value& members) {
    for (const auto& member : members.as_object()) {
      data.outputs.emplace_back(member.first, read_place(member.second));
    }
  });
  return data;
}

Request read_submit(Fields& fields) {
  allow_only(fields, {kDagFields, kRunFields}, {"request", "id"});
  return SubmitRequest{read_dag_source(fields), read_settings(fields), read_data(fields)};
}

Request read_prepare(Fields& fields) {
  allow_only(fields, {kDagFields}, {"request", "id"});
  return PrepareRequest{read_dag_source(fields)};
}

Request read_run(Fields& fields) {
  allow_only(fields, {kRunFields}, {"request", "id", "handle"});
  RunRequest run{0, read_settings(fields), read_data(fields)};
  require_field(fields, "handle", [&](const Value& handle) { run.handle = handle.as_integer(); });
  return run;
}

Request read_store(Fields& fields) {
  allow_only(fields, {}, {"request", "id", "name", "buffer", "from", "keep", "replace"});
  StoreRequest store;
  require_field(fields, "name", [&](const Value& name) {
    store.name = name.as_string();
    if (store.name.empty() || store.name.size() > kMaxNameBytes) {
      throw refusal(fmt::format("a name has from 1 to {} bytes", kMaxNameBytes));
    }
  });
  require_field(fields, "buffer", [&](const Value& buffer) {
    read_field(buffer.as_object(), "file", absolute_path);
    store.buffer = buffer;
  });
  read_field(fields, "from", [&](const Value& from) { store.from = read_place(from); });
  read_field(fields, "keep", [&](const Value& keep) { store.keep = keep.as_bool(); });
  read_field(fields, "replace", [&](const Value& replace) { store.replace = replace.as_bool(); });
  return store;
}

Request read_fetch(Fields& fields) {
  allow_only(fields, {}, {"request", "id", "name", "file", "umask", "accept_partial"});
  const RunSettings settings = read_settings(fields);
  FetchRequest fetch{.umask = settings.umask, .accept_partial = settings.accept_partial};
  require_field(fields, "name", [&](const Value& name) { fetch.name = name.as_string(); });
  require_field(fields, "file", [&](const Value& file) { fetch.file = absolute_path(file); });
  return fetch;
}

Request read_share(Fields& fields) {
  ShareRequest share;
  if (read_field(fields, "cuda_event",
                 [&](const Value& handle) { share.cuda_event = read_cuda_handle(handle); })) {
    allow_only(fields, {}, {"request", "id", "cuda_event"});
  } else if (read_field(fields, "cuda_memory", [&](const Value& handle) {
               share.cuda_memory = read_cuda_handle(handle);
             })) {
    allow_only(fields, {}, {"request", "id", "cuda_memory", "offset", "size"});
    read_field(fields, "offset", [&](const Value& at) { share.offset_bytes = integer_in(at, 0); });
    require_field(fields, "size",
                  [&](const Value& size) { share.size_bytes = integer_in(size, 1); });
  } else {
    allow_only(fields, {}, {"request", "id", "pin", "cuda_memory", "cuda_event"});
    read_field(fields, "pin", [&](const Value& pin) { share.pin = pin.as_bool(); });
  }
  return share;
}

Request read_release(Fields& fields) {
  allow_only(fields, {}, {"request", "id", "handle", "name"});
  ReleaseRequest release;
  const bool by_handle = read_field(
      fields, "handle", [&](const Value& handle) { release.what = handle.as_integer(); });
  const bool by_name =
      read_field(fields, "name", [&](const Value& name) { release.what = name.as_string(); });
  if (by_handle == by_name) throw refusal(R"(it needs exactly one of "handle" and "name")");
  return release;
}

Request read_cancel(Fields& fields) {
  allow_only(fields, {}, {"request", "id", "job"});
  CancelRequest cancel;
  require_field(fields, "job", [&](const Value& job) { cancel.job = job.as_integer(); });
  return cancel;
}

template <typename Plain>
Request read_plain(Fields& fields) {
  allow_only(fields, {}, {"request", "id"});
  return Plain{};
}

// In the order of kRequestKinds.
constexpr std::array kReaders{read_submit,
                              read_prepare,
                              read_run,
                              read_store,
                              read_share,
                              read_release,
                              read_cancel,
                              read_plain<StatusRequest>,
                              read_plain<WatchRequest>,
                              read_plain<StopRequest>,
                              read_fetch};
static_assert(kReaders.size() == kRequestKinds.size());

Request read_request(Fields& fields) {
  std::string kind;
  if (!read_field(fields, "request", [&](const Value& value) { kind = value.as_string(); })) {
    const std::array<std::string_view, 1> wanted{"request"};
    for (const auto& field : fields) {
      if (!suggestion(field.first, wanted).empty()) throw unknown("field", field.first, wanted);
    }
    throw refusal(R"(the field "request" is missing)");
  }
  const auto* found = std::ranges::find(kRequestKinds, kind);
  if (found == kRequestKinds.end()) throw unknown("request", kind, kRequestKinds);
  return kReaders.at(found - kRequestKinds.begin())(fields);
}

RequestId read_id(const Value::Object& fields, std::string_view line) {
  RequestId id;
  const Value* value = find(fields, "id");
  if (value == nullptr) return id;
  if (value->is<std::int64_t>() || value->is<std::string>()) {
    JsonWriter(id.json).value(*value);
  } else {
    // Read it again from the text: a Value rounds the upper half of the unsigned 64-bit range.
    id.json = salvage_member(line, "id", kMaxIdBytes);
  }
  if (id.json.empty() || id.json.size() > kMaxIdBytes) {
    throw refusal(fmt::format(R"(field "id": it is longer than {} bytes)", kMaxIdBytes));
  }
  return id;
}

/// Of a line that was refused for its size, and is not worth reading through.
std::string id_near_an_end(std::string_view line) {
  constexpr std::size_t kNearBytes = 65536;
  std::string id = salvage_member(line.substr(0, kNearBytes), "id", kMaxIdBytes);
  if (!id.empty()) return id;
  const std::string_view end = line.substr(line.size() - std::min(line.size(), kNearBytes));
  const std::size_t start = end.rfind(R"("id")");
  if (start == std::string_view::npos) return {};
  // It is the request's own if the line's last brace is the one that closes its object.
  const std::string rest = '{' + std::string(end.substr(start));
  return is_json(rest) ? salvage_member(rest, "id", kMaxIdBytes) : "";
}

}  // namespace

Request parse_request(std::string_view line, RequestId& id, const Admit& admit,
                      const InputShape& input_shape) {
  Value document;
  bool in_guard = false;
  try {
    document = parse_json(line, "request", [&](std::span<const OpenValue> open) {
      in_guard = true;
      guard_request(open, admit, input_shape);
      in_guard = false;
    });
  } catch (const Error& error) {
    id.json = in_guard ? id_near_an_end(line) : salvage_member(line, "id", kMaxIdBytes);
    if (id.json.size() > kMaxIdBytes) id = {};
    if (in_guard) throw;
    throw refusal(error.what());
  }
  auto* fields = std::get_if<Value::Object>(&document.data());
  if (fields == nullptr) throw refusal(R"(a request is an object, such as {"request": "status"})");
  id = read_id(*fields, line);
  return read_request(*fields);
}

}  // namespace launcher::ipc
