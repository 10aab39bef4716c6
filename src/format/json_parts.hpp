#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "launcher/value.hpp"

namespace launcher::format {

/// A document's values and names in the order of its text. They take a fraction of the time and
/// memory of a tree, which is so spent only on a document that was not refused, and in one go.
class JsonParts {
 public:
  enum class Kind : std::uint8_t { kNull, kBool, kInteger, kReal, kString, kList, kObject };
  struct Part {
    /// A number's bits, the count of a container's items, or where a string starts.
    std::uint64_t content = 0;
    std::uint32_t line = 0;
    Kind kind = Kind::kNull;
  };

  /// The result stays valid.
  Part& add(Kind kind, std::uint64_t content, std::uint32_t line) {
    return parts_.emplace_back(Part{content, line, kind});
  }
  Part& add(std::string_view text, std::uint32_t line);
  [[nodiscard]] std::size_t size() const noexcept { return parts_.size(); }
  /// Of a string. It is valid until the next add().
  [[nodiscard]] std::string_view text_of(const Part& part) const;

  /// Takes the first value out, with all that it holds. Throws kInvalidDag for a repeated key.
  Value take(std::string_view source);

 private:
  Part take_part();

  std::deque<Part> parts_;
  std::string strings_;  // Each after its length.
};

}  // namespace launcher::format
