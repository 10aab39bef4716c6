#include "format/encoding.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <cstdint>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::format {

// JSON starts with an ASCII character, so without a mark the zero bytes around it tell.
const char* wide_encoding(std::string_view text) {
  using namespace std::string_view_literals;
  if (text.size() < 4) return nullptr;
  if (text.starts_with("\0\0"sv)) return "UTF-32BE";
  if (text[0] == '\0' || text.starts_with("\xFE\xFF")) return "UTF-16BE";
  if (text[1] != '\0' && !text.starts_with("\xFF\xFE")) return nullptr;
  return text.substr(2, 2) == "\0\0"sv ? "UTF-32LE" : "UTF-16LE";
}

std::string in_utf8(std::string text, std::string_view source) {
  const char* encoding = wide_encoding(text);
  if (encoding == nullptr) return text;
  std::string converted(text.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw Error(ErrorCode::kInvalidDag,
                fmt::format("{}: this system cannot convert {}; save the text as UTF-8",
                            printable(source), encoding));
  }
  char* from = text.data();
  char* to = converted.data();
  std::size_t unread = text.size();
  std::size_t room = converted.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  converted.resize(converted.size() - room);
  if (unread == 0) return converted;
  throw Error(ErrorCode::kInvalidDag,
              fmt::format("{}:{}: the text starts as {}, but is cut or damaged here",
                          printable(source), 1 + std::ranges::count(converted, '\n'), encoding));
}

}  // namespace launcher::format
