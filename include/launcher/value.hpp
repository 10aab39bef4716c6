#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace launcher {

/// A JSON-shaped value: the fields of an operation, or a parsed document.
/// Each as_...() throws kInvalidDag, saying what was expected and what was found.
class Value {
 public:
  using List = std::vector<Value>;
  /// Members in the order given.
  using Object = std::vector<std::pair<std::string, Value>>;
  using Data = std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Object>;

  Value() = default;
  Value(bool value) : data_(value) {}
  template <std::integral T>
  Value(T value) : data_(static_cast<std::int64_t>(value)) {}
  Value(double value) : data_(value) {}
  Value(std::string value) : data_(std::move(value)) {}
  Value(const char* value) : data_(std::string(value)) {}
  Value(List value) : data_(std::move(value)) {}
  Value(Object value) : data_(std::move(value)) {}

  [[nodiscard]] const Data& data() const noexcept { return data_; }
  [[nodiscard]] Data& data() noexcept { return data_; }
  template <typename T>
  [[nodiscard]] bool is() const noexcept {
    return std::holds_alternative<T>(data_);
  }
  [[nodiscard]] bool is_number() const noexcept { return is<std::int64_t>() || is<double>(); }

  [[nodiscard]] bool as_bool() const;
  /// Takes a whole number however it is spelled: 2, 2.0 or 2e0.
  [[nodiscard]] std::int64_t as_integer() const;
  [[nodiscard]] double as_number() const;
  [[nodiscard]] const std::string& as_string() const;
  [[nodiscard]] const List& as_list() const;
  [[nodiscard]] const Object& as_object() const;

  /// Where a parser found the value, from 1; 0 if it was not parsed. Equality ignores it.
  [[nodiscard]] std::uint32_t line() const noexcept { return line_; }
  void set_line(std::uint32_t line) noexcept { line_ = line; }

  bool operator==(const Value& other) const;

 private:
  Data data_;
  std::uint32_t line_ = 0;
};

/// The member called `name`, or null.
const Value* find(const Value::Object& object, std::string_view name) noexcept;

}  // namespace launcher
