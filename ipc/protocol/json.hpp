#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/value.hpp"

namespace launcher::ipc {

/// Appends JSON to a string, with no document in between. The text is ASCII and has no line
/// breaks, whatever it is given: bytes that are not UTF-8 become U+FFFD.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& text) noexcept : text_(text) {}

  JsonWriter& open_object() { return raw("{"); }
  JsonWriter& close_object() { return append('}'); }
  JsonWriter& open_list() { return raw("["); }
  JsonWriter& close_list() { return append(']'); }
  JsonWriter& end_line() { return append('\n'); }
  JsonWriter& key(std::string_view name) { return value(name).append(':'); }

  /// A value that is JSON already.
  JsonWriter& raw(std::string_view json);

  JsonWriter& value(std::string_view text);
  /// Throws kInvalidArgument for bytes that are not UTF-8.
  JsonWriter& exact_value(std::string_view text);
  JsonWriter& value(const std::string& text) { return value(std::string_view(text)); }
  JsonWriter& value(const char* text) { return value(std::string_view(text)); }
  JsonWriter& value(bool flag) { return raw(flag ? "true" : "false"); }
  JsonWriter& value(std::int64_t number);
  template <std::integral T>
  JsonWriter& value(T number) {
    return value(static_cast<std::int64_t>(number));
  }
  /// The shortest digits that read back as the same number of that type, or the string "NaN",
  /// "Infinity" or "-Infinity".
  JsonWriter& value(float number);
  JsonWriter& value(double number);
  JsonWriter& value(const Value& any);

  template <typename T>
  JsonWriter& value(const std::vector<T>& items) {
    open_list();
    for (const T& item : items) value(item);
    return close_list();
  }

  template <typename T>
  JsonWriter& field(std::string_view name, const T& content) {
    return key(name).value(content);
  }

 private:
  JsonWriter& append(char character) {
    text_ += character;
    return *this;
  }

  std::string& text_;
};

bool is_json(std::string_view text);

/// The top-level member `name` of `text`, as JSON, even if `text` is broken further on or repeats
/// a key. Empty if the text breaks or is nested too deep before it, or it has over `most_parts`.
std::string salvage_member(std::string_view text, std::string_view name, std::size_t most_parts);

}  // namespace launcher::ipc
