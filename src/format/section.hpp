#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "launcher/format.hpp"
#include "ops/call.hpp"

namespace launcher::format {

/// Of a task's "out" or a kernel's "args". Each is compared with every input.
inline constexpr std::size_t kMaxOutputs = 4096;

/// For a field that is never long when it is right. Up to here the reader says what is wrong, with
/// the exact place, and past it a guard does so sooner.
inline constexpr std::size_t kMaxStrayParts = std::size_t{1} << 20U;

/// Throws an Error whose message starts with the place of `at`.
[[noreturn]] void fail(const DagOrigin& origin, const Value& at, std::string_view message,
                       ErrorCode code = ErrorCode::kInvalidDag);

/// Returns what `action` does, and gives any Error that it throws the place of `at`.
template <typename Action>
auto placed(const DagOrigin& origin, const Value& at, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(origin, at, error.what(), error.code());
  }
}

/// The items of a list. Anything else stands for the list of itself alone.
std::span<const Value> items_of(const Value& value);

/// Whether it is one of the strings "NaN", "Infinity" and "-Infinity".
inline bool names_a_number(std::string_view text) {
  return text == "NaN" || text == "Infinity" || text == "-Infinity";
}
bool names_a_number(const Value& value);
/// A number, or one of those strings.
ops::Number number_of(const Value& value);

/// Refuses lists whose lengths are not the `declared` ones. The first `growing` may get longer.
void require_shape(const Shape& nesting, std::size_t growing, Shape declared);

/// An object of a DAG document, whose errors name their place and what it describes.
/// It borrows `origin` and `value`.
class Section {
 public:
  /// `subject` is such as `task "blur"`; empty for the document itself.
  Section(const DagOrigin& origin, const Value& value, std::string subject);

  [[nodiscard]] const DagOrigin& origin() const noexcept { return origin_; }
  [[nodiscard]] const Value& value() const noexcept { return value_; }
  [[nodiscard]] const std::string& subject() const noexcept { return subject_; }
  [[nodiscard]] const Value* find(std::string_view field) const;
  /// The field as a list; empty if it is absent. Refuses more than `most` items.
  [[nodiscard]] std::span<const Value> items(std::string_view field,
                                             std::size_t most = SIZE_MAX) const;

  /// Refuses any other field, with the nearest of these.
  void allow_only(std::span<const std::string_view> fields) const;
  [[noreturn]] void fail(const Value& at, std::string_view problem) const;

  /// convert(part), where `part` is the field or lies within it.
  template <typename Convert>
  // NOLINTNEXTLINE(modernize-use-nodiscard): checking alone is a use.
  decltype(auto) read(std::string_view field, const Value& part, Convert convert) const {
    try {
      return std::invoke(convert, part);
    } catch (const Error& error) {
      fail(part, fmt::format("\"{}\": {}", field, error.what()));
    }
  }

  /// The converted field, or nothing if it is absent.
  template <typename Convert>
  [[nodiscard]] auto get(std::string_view field, Convert convert) const {
    const Value* part = find(field);
    return part != nullptr ? std::optional(read(field, *part, convert)) : std::nullopt;
  }

 private:
  const DagOrigin& origin_;
  const Value& value_;
  std::string subject_;
};

}  // namespace launcher::format
