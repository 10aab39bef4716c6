#include "ipc/protocol/json.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <variant>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kMaxNumberBytes = 32;
constexpr int kMaxSalvagedDepth = 64;

bool needs_no_escape(char character) {
  return character >= ' ' && character <= '~' && character != '"' && character != '\\';
}

std::string to_ascii(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

template <typename Number>
JsonWriter& write_number(JsonWriter& json, Number number) {
  std::array<char, kMaxNumberBytes> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::isnan(number)) return json.value("NaN");
    if (std::isinf(number)) return json.value(number > 0 ? "Infinity" : "-Infinity");
    // Without the point, readers take it for an integer and lose the sign of a zero.
    if (std::none_of(digits.data(), end, [](char c) { return c == '.' || c == 'e'; })) {
      end = std::copy_n(".0", 2, end);
    }
  }
  return json.raw({digits.data(), end});
}

}  // namespace

JsonWriter& JsonWriter::raw(std::string_view json) {
  const char last = text_.empty() ? '\n' : text_.back();
  if (last != '\n' && last != '{' && last != '[' && last != ':') text_ += ',';
  text_ += json;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  if (!std::ranges::all_of(text, needs_no_escape)) return raw(to_ascii(text));
  raw("\"");
  text_ += text;
  return append('"');
}

JsonWriter& JsonWriter::exact_value(std::string_view text) {
  try {
    return raw(Json(text).dump(-1, ' ', /*ensure_ascii=*/true));
  } catch (const Json::type_error& error) {
    throw Error(
        ErrorCode::kInvalidArgument,
        "cannot send " + quote(text) + " to the daemon, which takes UTF-8: " + error.what());
  }
}

JsonWriter& JsonWriter::value(std::int64_t number) { return write_number(*this, number); }
JsonWriter& JsonWriter::value(float number) { return write_number(*this, number); }
JsonWriter& JsonWriter::value(double number) { return write_number(*this, number); }

JsonWriter& JsonWriter::value(const Value& any) {
  std::visit(
      [this]<typename T>(const T& data) {
        if constexpr (std::is_same_v<T, std::monostate>) {
          raw("null");
        } else if constexpr (std::is_same_v<T, Value::Object>) {
          open_object();
          for (const auto& member : data) field(member.first, member.second);
          close_object();
        } else {
          value(data);
        }
      },
      any.data());
  return *this;
}

bool is_json(std::string_view text) { return Json::accept(text, /*ignore_comments=*/true); }

std::string salvage_member(std::string_view text, std::string_view name, std::size_t most_parts) {
  using Step = Json::parse_event_t;
  // A callback has no other way to end the parse, and the rest may be huge.
  struct Stop : std::exception {};
  std::string member;
  bool inside = false;
  const auto keep = [&](int depth, Step step, Json& parsed) {
    if (depth > kMaxSalvagedDepth || (inside && most_parts-- == 0)) throw Stop();
    if (depth == 1 && step == Step::key) {
      inside = parsed.get_ref<const std::string&>() == name;
    } else if (depth == 1 && inside && step != Step::object_start && step != Step::array_start) {
      member = to_ascii(parsed);
      throw Stop();
    }
    return depth == 0 || inside;
  };
  try {
    [[maybe_unused]] const Json rest =
        Json::parse(text, keep, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  } catch (const Stop&) {
    return member;
  }
  return {};
}

}  // namespace launcher::ipc
