#include "ipc/client/event.hpp"

#include <utility>
#include <variant>

#include "ipc/client/client.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {

Event::Event(std::string_view line) {
  try {
    Value document = parse_json(line, "event");
    if (auto* fields = std::get_if<Value::Object>(&document.data())) fields_ = std::move(*fields);
  } catch (const Error& error) {
    throw ConnectionError(std::string("cannot understand the daemon: ") + error.what());
  }
  if (!has("event")) throw ConnectionError("cannot understand the daemon: " + quote(line));
}

bool Event::has(std::string_view name) const { return find(fields_, name) != nullptr; }

const Value& Event::at(std::string_view name) const {
  if (const Value* value = find(fields_, name)) return *value;
  throw ConnectionError("the daemon's " + quote(kind()) + " event has no " + quote(name));
}

std::string Event::text(std::string_view name) const {
  return has(name) ? at(name).as_string() : std::string();
}

std::vector<std::string> Event::texts(std::string_view name) const {
  std::vector<std::string> items;
  if (!has(name)) return items;
  for (const Value& item : at(name).as_list()) items.push_back(item.as_string());
  return items;
}

Error Event::error() const {
  const std::string name = text("code");
  for (int code = 0; code < static_cast<int>(ErrorCode::kInternal); ++code) {
    if (to_string(static_cast<ErrorCode>(code)) == name) {
      return {static_cast<ErrorCode>(code), text("message")};
    }
  }
  return {ErrorCode::kInternal, text("message")};
}

bool Event::is_last() const {
  const std::string name = kind();
  if (name == "job") return text("state") != "done" || !has("run") || at("run") == at("repeat");
  return name != "accepted" && name != "task" && name != "progress";
}

}  // namespace launcher::ipc
