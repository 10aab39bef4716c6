#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "format/encoding.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

// Values are copied and destroyed by recursion.
constexpr std::size_t kMaxDepth = 64;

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

// nlohmann's account of an error, without its code, its position and the token, which may be huge.
std::string cause_of(std::string_view message, const std::string& token) {
  constexpr std::size_t kMaxCauseBytes = 200;
  std::string cause(message);
  const std::string echo = "; last read: '" + token + "'";
  if (const std::size_t at = cause.find(echo); at != std::string::npos)
    cause.erase(at, echo.size());
  std::size_t start = cause.find(" - ");
  start = start != std::string::npos ? start + 3 : cause.find("] ") + 2;
  return printable(cause.substr(start, kMaxCauseBytes));
}

// Shows the word around text[at], which is no part of JSON, and says what it may have been meant
// as.
std::string describe_stray(std::string_view text, std::size_t at) {
  constexpr std::size_t kMaxShownBytes = 24;
  constexpr std::string_view kBreaks = " \t\r\n,:[]{}";
  // The parser stops one byte late after a word that is cut short, such as `tru`.
  if (at > 0 && kBreaks.find(text[at]) != std::string_view::npos) --at;
  std::string_view word = text.substr(text.find_last_of(kBreaks, at) + 1, kMaxShownBytes);
  word = word.substr(0, word.find_first_of(kBreaks));
  std::string_view hint = "text needs double quotes, and true, false and null are in lower case";
  if (word.starts_with("NaN") || word.starts_with("Inf")) {
    hint = R"("NaN" and "Infinity" need their quotes)";
  } else if (text[at] == '`') {
    hint = "remove the Markdown fence";
  } else if (text[at] == '#') {
    hint = "a comment starts with //";
  } else if (static_cast<unsigned char>(text[at]) >= 0x80) {
    hint = "quotes and spaces must be the plain ASCII ones";
  }
  return fmt::format("unexpected {}; {}", quote(word), hint);
}

class Parser {
 public:
  Parser(std::string_view text, std::string_view source)
      : text_(text), source_(source), reached_(text.begin()), counted_(text.begin()) {}

  Value parse() {
    // The parser would take a zero byte for the end of the text.
    if (const std::size_t zero = text_.find('\0'); zero != std::string_view::npos) {
      reached_ += zero + 1;
      fail(line(), "the text has a zero byte, so it is not JSON");
    }
    nlohmann::json::sax_parse(Cursor{text_.begin(), &reached_}, Cursor{text_.end(), &reached_},
                              this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return std::move(root_);
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return add(std::in_range<std::int64_t>(value) ? Value(value) : static_cast<double>(value));
  }
  bool number_float(double value, const std::string& spelling) {
    // A double skips whole numbers in this range, which an int64 may need exactly.
    if (std::abs(value) < 0x1p53 || std::abs(value) > 0x1p63) return add(value);
    long double exact = 0;
    std::from_chars(spelling.data(), spelling.data() + spelling.size(), exact);
    const bool is_int64 = std::trunc(exact) == exact && exact >= -0x1p63L && exact < 0x1p63L;
    return is_int64 ? add(static_cast<std::int64_t>(exact)) : add(value);
  }
  bool string(const std::string& value) { return add(value); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(Value::List{}); }
  bool end_array() {
    std::get<Value::List>(open_.back()->data()).shrink_to_fit();
    open_.pop_back();
    return true;
  }

  bool start_object(std::size_t /*size*/) { return open(Value::Object{}); }
  bool key(const std::string& name) {
    std::get<Value::Object>(open_.back()->data()).emplace_back(name, Value());
    return true;
  }
  bool end_object() {
    auto& members = std::get<Value::Object>(open_.back()->data());
    members.shrink_to_fit();
    refuse_repeats(members);
    open_.pop_back();
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& token,
                   const nlohmann::json::exception& error) {
    std::string_view read(text_.begin(), reached_);
    std::string problem = cause_of(error.what(), token);
    if (problem.starts_with("unexpected ']'") || problem.starts_with("unexpected '}'")) {
      read.remove_suffix(1);
      if (read.substr(0, read.find_last_not_of(" \t\r\n") + 1).ends_with(',')) {
        problem = "a comma must not come before a closing bracket";
      }
    } else if (problem.starts_with("invalid literal")) {
      problem = describe_stray(text_, read.size() - 1);
    }
    fail(line(), "invalid JSON: " + problem);
  }

 private:
  [[noreturn]] void fail(std::uint32_t line, std::string_view problem) const {
    throw Error(ErrorCode::kInvalidDag,
                fmt::format("{}:{}: {}", printable(source_), line, problem));
  }

  // The line of the latest token. The last byte read is left out: after a number it may be a
  // newline.
  std::uint32_t line() {
    for (; reached_ - counted_ > 1; ++counted_) line_ += *counted_ == '\n' ? 1 : 0;
    return line_;
  }

  Value& place(Value value) {
    value.set_line(line());
    if (open_.empty()) return root_ = std::move(value);
    Value::Data& parent = open_.back()->data();
    if (auto* list = std::get_if<Value::List>(&parent)) return list->emplace_back(std::move(value));
    return std::get<Value::Object>(parent).back().second = std::move(value);
  }

  bool add(Value value) {
    place(std::move(value));
    return true;
  }

  bool open(Value container) {
    if (open_.size() == kMaxDepth) {
      fail(line(), fmt::format("lists and objects are nested more than {} deep", kMaxDepth));
    }
    open_.push_back(&place(std::move(container)));
    return true;
  }

  void refuse_repeats(const Value::Object& members) {
    sorted_.clear();
    for (const auto& member : members) sorted_.emplace_back(member.first, member.second.line());
    std::ranges::sort(sorted_);
    const auto twin = std::ranges::adjacent_find(sorted_, {}, &KeyAndLine::first);
    if (twin == sorted_.end()) return;
    fail(std::next(twin)->second,
         fmt::format("{} is given twice (first on line {})", quote(twin->first), twin->second));
  }

  using KeyAndLine = std::pair<std::string_view, std::uint32_t>;

  std::string_view text_;
  std::string_view source_;
  std::string_view::iterator reached_;
  std::string_view::iterator counted_;
  std::uint32_t line_ = 1;
  Value root_;
  // The containers being filled. Only the innermost grows, so none of them moves.
  std::vector<Value*> open_;
  std::vector<KeyAndLine> sorted_;
};

}  // namespace

Value parse_json(std::string_view text, std::string_view source) {
  if (format::wide_encoding(text) == nullptr) return Parser(text, source).parse();
  return Parser(format::in_utf8(std::string(text), source), source).parse();
}

}  // namespace launcher
