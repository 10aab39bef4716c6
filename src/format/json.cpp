#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "format/encoding.hpp"
#include "format/json_parts.hpp"
#include "format/section.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

// Values are copied and destroyed by recursion.
constexpr std::size_t kMaxDepth = 64;
constexpr std::size_t kPartsPerGuard = 4096;
constexpr std::size_t kMaxCauseBytes = 256;
constexpr std::size_t kContextBytes = 60;

// Reports how far the parser has read, which its SAX interface does not.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  std::string_view::iterator at;
  std::string_view::iterator* reached;

  reference operator*() const { return *at; }
  Cursor& operator++() {
    *reached = ++at;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at == other.at; }
};

class Parser {
 public:
  Parser(std::string_view text, std::string_view source, const JsonGuard& guard)
      : text_(text),
        source_(source),
        guard_(guard),
        reached_(text.begin()),
        next_break_(text.find('\n')) {}

  Value parse() {
    // The parser would take a zero byte for the end of the text.
    if (const std::size_t zero = text_.find('\0'); zero != std::string_view::npos) {
      reached_ += zero + 1;
      fail("the text has a zero byte, so it is not JSON in UTF-8; save it as that");
    }
    nlohmann::json::sax_parse(Cursor{text_.begin(), &reached_}, Cursor{text_.end(), &reached_},
                              this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return parts_.take(source_);
  }

  bool null() {
    ++non_numbers_;
    return add(Kind::kNull, 0);
  }
  bool boolean(bool value) {
    ++non_numbers_;
    return add(Kind::kBool, value ? 1 : 0);
  }
  bool number_integer(std::int64_t value) { return add(Kind::kInteger, value); }
  bool number_unsigned(std::uint64_t value) {
    return std::in_range<std::int64_t>(value) ? number_integer(static_cast<std::int64_t>(value))
                                              : add_real(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& spelling) {
    // A double skips whole numbers in this range, which an int64 may need exactly.
    if (std::abs(value) < 0x1p53 || std::abs(value) > 0x1p63) return add_real(value);
    long double exact = 0;
    std::from_chars(spelling.data(), spelling.data() + spelling.size(), exact);
    const bool is_int64 = std::trunc(exact) == exact && exact >= -0x1p63L && exact < 0x1p63L;
    return is_int64 ? number_integer(static_cast<std::int64_t>(exact)) : add_real(value);
  }
  bool string(const std::string& value) {
    if (!format::names_a_number(std::string_view(value))) ++non_numbers_;
    parts_.add(value, line());
    return count_item();
  }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(Kind::kList); }
  bool end_array() { return close(); }
  bool start_object(std::size_t /*size*/) {
    ++non_numbers_;
    return open(Kind::kObject);
  }
  bool key(const std::string& name) {
    name_ = &parts_.add(name, 0);
    return true;
  }
  bool end_object() { return close(); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) {
    // The cause repeats the token, which may be huge.
    fail(fmt::format("invalid JSON in `{}`: {}", printable(text_of_line()),
                     printable(std::string_view(error.what()).substr(0, kMaxCauseBytes))));
  }

 private:
  using Kind = format::JsonParts::Kind;
  using Part = format::JsonParts::Part;

  struct Container {
    Part* part;
    const Part* name;
    std::size_t parts_before;
    std::size_t non_numbers_before;
  };

  [[noreturn]] void fail(std::string_view problem, ErrorCode code = ErrorCode::kInvalidDag) {
    throw Error(code, fmt::format("{}:{}: {}", printable(source_), line(), problem));
  }

  // The line of the latest token. The last byte read is left out: after a number it may be a
  // newline.
  std::uint32_t line() {
    const std::size_t read = reached_ - text_.begin();
    for (; read > 0 && next_break_ < read - 1; ++line_)
      next_break_ = text_.find('\n', next_break_ + 1);
    return line_;
  }

  // Of a long line, only what is near the latest token.
  [[nodiscard]] std::string_view text_of_line() const {
    const std::size_t at = std::max<std::size_t>(reached_ - text_.begin(), 1) - 1;
    std::size_t begin = at - std::min(at, kContextBytes);
    begin += text_.substr(begin, at - begin).rfind('\n') + 1;
    const std::string_view near = text_.substr(begin, 2 * kContextBytes);
    return near.substr(0, near.find_first_of("\r\n", at - begin));
  }

  bool add(Kind kind, std::int64_t value) {
    parts_.add(kind, line()).integer = value;
    return count_item();
  }
  bool add_real(double value) {
    parts_.add(Kind::kReal, line()).real = value;
    return count_item();
  }

  bool count_item() {
    if (!open_.empty()) ++open_.back().part->counts.items;
    return ask_guard_if_due();
  }

  bool ask_guard_if_due() {
    if (parts_.size() >= next_guard_) ask_guard();
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == kMaxDepth) {
      fail(fmt::format("lists and objects are nested more than {} deep", kMaxDepth));
    }
    const bool is_member = !open_.empty() && open_.back().part->kind == Kind::kObject;
    Part& part = parts_.add(kind, line());
    part.counts = {.items = 0, .parts = format::JsonParts::kOpen};
    if (!open_.empty()) ++open_.back().part->counts.items;
    open_.push_back({&part, is_member ? name_ : nullptr, parts_.size(), non_numbers_});
    return ask_guard_if_due();
  }

  bool close() {
    const std::size_t within = parts_.size() - open_.back().parts_before;
    if (within >= format::JsonParts::kOpen) fail("the text has too many values");
    open_.back().part->counts.parts = static_cast<std::uint32_t>(within);
    if (within >= kPartsPerGuard) ask_guard();
    open_.pop_back();
    return true;
  }

  void ask_guard() {
    next_guard_ = parts_.size() + kPartsPerGuard;
    if (!guard_ || open_.empty()) return;
    std::vector<OpenValue> open;
    open.reserve(open_.size());
    for (const Container& each : open_) {
      const std::size_t at = each.parts_before - 1;
      open.push_back(
          {.name = each.name != nullptr ? parts_.text_of(*each.name) : std::string_view(),
           .items = each.part->counts.items,
           .parts = parts_.size() - each.parts_before,
           .non_numbers = non_numbers_ - each.non_numbers_before,
           .is_list = each.part->kind == Kind::kList,
           .is_complete = each.part->counts.parts != format::JsonParts::kOpen,
           .nesting_at = [this, at](OpenValue::Path path) { return parts_.nesting_at(at, path); },
           .integers_at = [this,
                           at](OpenValue::Path path) { return parts_.integers_at(at, path); }});
    }
    try {
      guard_(open);
    } catch (const Error& error) {
      fail(error.what(), error.code());
    }
  }

  std::string_view text_;
  std::string_view source_;
  const JsonGuard& guard_;
  std::string_view::iterator reached_;
  std::size_t next_break_;  // The first that line_ does not count.
  std::uint32_t line_ = 1;
  format::JsonParts parts_;
  std::vector<Container> open_;
  std::size_t non_numbers_ = 0;
  const Part* name_ = nullptr;  // The latest.
  std::size_t next_guard_ = kPartsPerGuard;
};

}  // namespace

Value parse_json(std::string_view text, std::string_view source, const JsonGuard& guard) {
  const std::optional<std::string> converted = format::from_wide(text, source);
  return Parser(converted ? *converted : text, source, guard).parse();
}

}  // namespace launcher
