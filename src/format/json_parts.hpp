#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/format.hpp"

namespace launcher::format {

/// A document's values and names in the order of its text. They take a fraction of the time and
/// memory of a tree, which is so spent only on a document that was not refused, and in one go.
class JsonParts {
 public:
  enum class Kind : std::uint8_t { kNull, kBool, kInteger, kReal, kString, kList, kObject };
  /// Of a list or an object.
  struct Counts {
    std::uint32_t items;
    /// The parts within it, once it is complete, and until then kOpen.
    std::uint32_t parts;
  };
  static constexpr std::uint32_t kOpen = UINT32_MAX;

  struct Part {
    union {
      std::int64_t integer;  // Of a bool too.
      double real;
      Counts counts;
      std::array<char, sizeof(std::size_t)> letters;  // Of a string that fits here.
      std::size_t start;                              // Of any other, in strings_.
    };
    std::uint32_t line;
    Kind kind;
    /// Of a string. More than `letters` holds means that it is in strings_.
    std::uint8_t length;
  };

  /// The result stays valid.
  Part& add(Kind kind, std::uint32_t line) {
    ++size_;
    Part& part = parts_.emplace_back();
    part.line = line;
    part.kind = kind;
    return part;
  }
  Part& add(std::string_view text, std::uint32_t line);
  /// How many were added.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Of a string. It is valid until the next add(), and no longer than `part`.
  [[nodiscard]] std::string_view text_of(const Part& part) const;

  /// As in OpenValue, for the value that was added as number `from`. Not after take().
  [[nodiscard]] std::optional<Shape> nesting_at(std::size_t from, OpenValue::Path path) const;
  [[nodiscard]] std::optional<Shape> integers_at(std::size_t from, OpenValue::Path path) const;

  /// Takes the first value out, with all that it holds. Throws kInvalidDag for a repeated key.
  Value take(std::string_view source);

 private:
  [[nodiscard]] std::optional<std::size_t> find(std::size_t object, std::string_view name) const;
  [[nodiscard]] std::optional<std::size_t> find(std::size_t from, OpenValue::Path path) const;
  Part take_part();

  std::deque<Part> parts_;
  std::size_t size_ = 0;
  std::string strings_;  // Each after its length.
};

}  // namespace launcher::format
