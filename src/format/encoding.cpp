#include "format/encoding.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::format {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::string_view mark;
  const char* name;
};
// The first begins with the third.
constexpr auto kEncodings = std::to_array<Encoding>({{"\xFF\xFE\0\0"sv, "UTF-32"},
                                                     {"\0\0\xFE\xFF"sv, "UTF-32"},
                                                     {"\xFF\xFE"sv, "UTF-16"},
                                                     {"\xFE\xFF"sv, "UTF-16"}});

}  // namespace

std::optional<std::string> from_wide(std::string_view text, std::string_view source) {
  const auto* encoding = std::ranges::find_if(
      kEncodings, [&](const Encoding& each) { return text.starts_with(each.mark); });
  if (encoding == kEncodings.end()) return std::nullopt;
  std::string converted(text.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(text.data());
  char* to = converted.data();
  std::size_t unread = text.size();
  std::size_t room = converted.size();
  if (iconv_t converter = iconv_open("UTF-8", encoding->name);
      reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  converted.resize(converted.size() - room);
  if (unread == 0) return converted;
  throw Error(
      ErrorCode::kInvalidDag,
      fmt::format("{}:{}: the text is marked as {}, but cannot be read as that from here on",
                  printable(source), 1 + std::ranges::count(converted, '\n'), encoding->name));
}

}  // namespace launcher::format
