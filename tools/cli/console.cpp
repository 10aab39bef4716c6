#include "tools/cli/console.hpp"

#include <sys/ioctl.h>

#include <cstdio>

#include "launcher/text.hpp"

namespace launcher::cli {
namespace {

void print_message(std::string text, std::string_view message) {
  while (!message.empty()) {
    const std::size_t end = message.find('\n');
    text += printable(message.substr(0, end)) + '\n';
    message.remove_prefix(end == std::string_view::npos ? message.size() : end + 1);
  }
  flush_output();
  std::fputs(text.c_str(), stderr);
}

}  // namespace

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void print_line(std::string_view line) {
  print(line);
  print("\n");
}

bool flush_output() { return std::fflush(stdout) == 0 && std::ferror(stdout) == 0; }

int terminal_columns(int descriptor, int usual) {
  winsize size{};
  return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : usual;
}

void print_error(std::string_view message) { print_message("error: ", message); }
void print_warning(std::string_view message) { print_message("warning: ", message); }
void print_note(std::string_view message) { print_message("note: ", message); }

}  // namespace launcher::cli
