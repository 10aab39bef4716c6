#include "launcher/value.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

std::string describe(const Value& value) {
  if (value.is<bool>()) return value.as_bool() ? "true" : "false";
  if (value.is<std::int64_t>()) return fmt::format("the number {}", value.as_integer());
  if (value.is<double>()) return fmt::format("the number {}", value.as_number());
  if (value.is<std::string>()) return "the string " + quote(value.as_string());
  if (value.is<Value::List>()) return "a list";
  return value.is<Value::Object>() ? "an object" : "null";
}

template <typename T>
const T& expect(const Value& value, std::string_view wanted) {
  if (const T* held = std::get_if<T>(&value.data())) return *held;
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("expected {}, found {}", wanted, describe(value)));
}

}  // namespace

bool Value::as_bool() const { return expect<bool>(*this, "true or false"); }

std::int64_t Value::as_integer() const {
  const double* number = std::get_if<double>(&data_);
  if (number == nullptr || std::trunc(*number) != *number) {
    return expect<std::int64_t>(*this, "a whole number");
  }
  if (*number >= -0x1p63 && *number < 0x1p63) return static_cast<std::int64_t>(*number);
  return expect<std::int64_t>(*this, "a whole number that fits in 64 bits");
}

double Value::as_number() const {
  if (const auto* whole = std::get_if<std::int64_t>(&data_)) return static_cast<double>(*whole);
  return expect<double>(*this, "a number");
}

const std::string& Value::as_string() const { return expect<std::string>(*this, "a string"); }
const Value::List& Value::as_list() const { return expect<List>(*this, "a list"); }
const Value::Object& Value::as_object() const { return expect<Object>(*this, "an object"); }

bool Value::operator==(const Value& other) const {
  // By bits, because 0.0 and -0.0 give different results and NaN must equal itself.
  if (is<double>() && other.is<double>()) {
    return std::bit_cast<std::uint64_t>(as_number()) ==
           std::bit_cast<std::uint64_t>(other.as_number());
  }
  return data_ == other.data_;
}

const Value* find(const Value::Object& object, std::string_view name) noexcept {
  for (const auto& member : object) {
    if (member.first == name) return &member.second;
  }
  return nullptr;
}

}  // namespace launcher
