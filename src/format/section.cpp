#include "format/section.hpp"

#include <algorithm>
#include <limits>

#include "launcher/text.hpp"

namespace launcher::format {

void fail(const DagOrigin& origin, const Value& at, std::string_view message, ErrorCode code) {
  const std::string line = at.line() == 0 ? "" : fmt::format(":{}", at.line());
  throw Error(code, fmt::format("{}{}: {}", printable(origin.source), line, message));
}

std::span<const Value> items_of(const Value& value) {
  return value.is<Value::List>() ? std::span(value.as_list()) : std::span(&value, 1);
}

bool names_a_number(const Value& value) {
  const auto* text = std::get_if<std::string>(&value.data());
  return text != nullptr && names_a_number(std::string_view(*text));
}

ops::Number number_of(const Value& value) {
  if (value.is<std::int64_t>()) return value.as_integer();
  if (!names_a_number(value)) return value.as_number();
  using Limits = std::numeric_limits<double>;
  if (value.as_string() == "NaN") return Limits::quiet_NaN();
  return value.as_string() == "Infinity" ? Limits::infinity() : -Limits::infinity();
}

Section::Section(const DagOrigin& origin, const Value& value, std::string subject)
    : origin_(origin), value_(value), subject_(std::move(subject)) {
  try {
    static_cast<void>(value.as_object());
  } catch (const Error& error) {
    fail(value, error.what());
  }
}

const Value* Section::find(std::string_view field) const {
  return launcher::find(value_.as_object(), field);
}

std::span<const Value> Section::items(std::string_view field, std::size_t most) const {
  const Value* list = find(field);
  if (list == nullptr) return {};
  const std::span<const Value> all = items_of(*list);
  if (all.size() <= most) return all;
  fail(*list, fmt::format("\"{}\" has {} items, and the limit is {}", field, all.size(), most));
}

void Section::allow_only(std::span<const std::string_view> fields) const {
  for (const auto& [name, member] : value_.as_object()) {
    if (std::ranges::find(fields, name) != fields.end()) continue;
    fail(member, fmt::format("unknown field {}{}", quote(name), suggestion(name, fields)));
  }
}

void Section::fail(const Value& at, std::string_view problem) const {
  format::fail(origin_, at, fmt::format("{}{}{}", subject_, subject_.empty() ? "" : ": ", problem));
}

}  // namespace launcher::format
