#include "format/json_parts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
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
  const std::size_t start = strings_.size();
  const std::size_t length = text.size();
  strings_.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
  return add(Kind::kString, start, line);
}

std::string_view JsonParts::text_of(const Part& part) const {
  std::size_t length = 0;
  std::memcpy(&length, &strings_[part.content], sizeof(length));
  return std::string_view(strings_).substr(part.content + sizeof(length), length);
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
      data.emplace<bool>(part.content != 0);
      break;
    case Kind::kInteger:
      data.emplace<std::int64_t>(std::bit_cast<std::int64_t>(part.content));
      break;
    case Kind::kReal:
      data.emplace<double>(std::bit_cast<double>(part.content));
      break;
    case Kind::kString:
      data.emplace<std::string>(text_of(part));
      break;
    case Kind::kList: {
      auto& items = data.emplace<Value::List>();
      items.reserve(part.content);
      while (items.size() < part.content) items.push_back(take(source));
      break;
    }
    case Kind::kObject: {
      auto& members = data.emplace<Value::Object>();
      members.reserve(part.content);
      while (members.size() < part.content) {
        const std::string_view name = text_of(take_part());
        members.emplace_back(name, take(source));
      }
      refuse_repeats(members, source);
      break;
    }
  }
  return value;
}

}  // namespace launcher::format
