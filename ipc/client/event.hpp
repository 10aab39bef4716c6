#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/error.hpp"
#include "launcher/value.hpp"

namespace launcher::ipc {

/// An event's line, parsed.
class Event {
 public:
  /// Throws ConnectionError if the line is not an event.
  explicit Event(std::string_view line);

  /// For example "accepted".
  [[nodiscard]] std::string kind() const { return text("event"); }

  [[nodiscard]] bool has(std::string_view name) const;
  /// Throws ConnectionError if the field is missing.
  [[nodiscard]] const Value& at(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name) const { return at(name).as_integer(); }
  /// Both are empty if the field is missing.
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> texts(std::string_view name) const;

  /// The `code` and `message` of an error or a failed job.
  [[nodiscard]] Error error() const;

  /// Whether no more events answer the same request.
  [[nodiscard]] bool is_last() const;

 private:
  Value::Object fields_;
};

}  // namespace launcher::ipc
