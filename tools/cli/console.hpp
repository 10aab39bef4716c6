#pragma once

#include <string_view>

namespace launcher::cli {

/// To standard output, buffered. flush_output() reports a failure.
void print(std::string_view text);
void print_line(std::string_view line);
/// Whether everything printed so far was written.
bool flush_output();

/// The width of the terminal that `descriptor` is, or else `usual`.
int terminal_columns(int descriptor, int usual);

// To standard error, after the output so far. A message keeps its line breaks, for a compiler's
// log, and loses its other control characters.
void print_error(std::string_view message);
void print_warning(std::string_view message);
void print_note(std::string_view message);

}  // namespace launcher::cli
