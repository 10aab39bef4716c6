#include "format/json_parts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::format {
namespace {

void refuse_repeats(const Value::Object& members, std::string_view source) {
  using KeyAndLine = std::pair<std::string_view, std::uint32_t>;
  if (members.size() < 2) return;
  std::vector<KeyAndLine> sorted;
  sorted.reserve(members.size());
  for (const auto& member : members) sorted.emplace_back(member.first, member.second.line());
  std::ranges::sort(sorted);
  const auto twin = std::ranges::adjacent_find(sorted, {}, &KeyAndLine::first);
  if (twin == sorted.end()) return;
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("{}:{}: {} is given twice (first on line {})", printable(source),
                          std::next(twin)->second, quote(twin->first), twin->second));
}

}  // namespace

JsonParts::Part& JsonParts::add(std::string_view text, std::uint32_t line) {
  Part& part = add(Kind::kString, line);
  const std::size_t length = text.size();
  if (length <= sizeof(part.letters)) {
    part.length = static_cast<std::uint8_t>(length);
    part.letters = {};
    std::ranges::copy(text, part.letters.begin());
  } else {
    part.length = UINT8_MAX;
    part.start = strings_.size();
    strings_.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
  }
  return part;
}

std::string_view JsonParts::text_of(const Part& part) const {
  if (part.length <= sizeof(part.letters)) return {part.letters.data(), part.length};
  std::size_t length = 0;
  std::memcpy(&length, &strings_[part.start], sizeof(length));
  return std::string_view(strings_).substr(part.start + sizeof(length), length);
}

std::optional<std::size_t> JsonParts::find(std::size_t object, std::string_view name) const {
  // A guard asks over and over, so a search must not grow with the text.
  constexpr std::uint32_t kMostMembers = 1024;
  if (parts_[object].kind != Kind::kObject) return std::nullopt;
  std::size_t at = object + 1;
  for (auto left = std::min(parts_[object].counts.items, kMostMembers); left > 0; --left) {
    if (text_of(parts_[at]) == name) return at + 1;
    const Part& value = parts_[at + 1];
    at += 2;
    // One that is open is the last.
    if (value.kind == Kind::kList || value.kind == Kind::kObject) at += value.counts.parts;
  }
  return std::nullopt;
}

std::optional<std::size_t> JsonParts::find(std::size_t from, OpenValue::Path path) const {
  for (const std::string_view name : path) {
    const std::optional<std::size_t> member = find(from, name);
    if (!member) return std::nullopt;
    from = *member;
  }
  return from;
}

std::optional<Shape> JsonParts::nesting_at(std::size_t from, OpenValue::Path path) const {
  const std::optional<std::size_t> found = find(from, path);
  if (!found) return std::nullopt;
  Shape nesting;
  for (std::size_t at = *found; parts_[at].kind == Kind::kList; ++at) {
    nesting.push_back(parts_[at].counts.items);
    if (nesting.back() == 0) break;
  }
  return nesting;
}

std::optional<Shape> JsonParts::integers_at(std::size_t from, OpenValue::Path path) const {
  const std::optional<std::size_t> found = find(from, path);
  if (!found) return std::nullopt;
  const bool is_list = parts_[*found].kind == Kind::kList;
  const std::size_t count = is_list ? parts_[*found].counts.parts : 1;
  if (count > kMaxDimensions) return std::nullopt;
  Shape integers;
  for (std::size_t at = *found + (is_list ? 1 : 0); integers.size() < count; ++at) {
    const Part& part = parts_[at];
    if (part.kind == Kind::kInteger) {
      integers.push_back(part.integer);
    } else if (part.kind == Kind::kReal && std::trunc(part.real) == part.real &&
               std::abs(part.real) < 0x1p63) {
      integers.push_back(static_cast<std::int64_t>(part.real));
    } else {
      return std::nullopt;
    }
  }
  return integers;
}

JsonParts::Part JsonParts::take_part() {
  const Part part = parts_.front();
  parts_.pop_front();
  return part;
}

// The parser has limited the depth.
Value JsonParts::take(std::string_view source) {
  const Part part = take_part();
  Value value;
  value.set_line(part.line);
  Value::Data& data = value.data();
  switch (part.kind) {
    case Kind::kNull:
      break;
    case Kind::kBool:
      data.emplace<bool>(part.integer != 0);
      break;
    case Kind::kInteger:
      data.emplace<std::int64_t>(part.integer);
      break;
    case Kind::kReal:
      data.emplace<double>(part.real);
      break;
    case Kind::kString:
      data.emplace<std::string>(text_of(part));
      break;
    case Kind::kList: {
      auto& items = data.emplace<Value::List>();
      items.reserve(part.counts.items);
      while (items.size() < part.counts.items) items.push_back(take(source));
      break;
    }
    case Kind::kObject: {
      auto& members = data.emplace<Value::Object>();
      members.reserve(part.counts.items);
      while (members.size() < part.counts.items) {
        const Part name = take_part();
        members.emplace_back(text_of(name), take(source));
      }
      refuse_repeats(members, source);
      break;
    }
  }
  return value;
}

}  // namespace launcher::format
