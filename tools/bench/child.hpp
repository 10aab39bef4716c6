#pragma once

#include <string>

namespace bench {

/// A new, empty folder. The caller removes it.
std::string make_folder();

/// Runs the program whose name is this one's with `suffix`, and throws unless it succeeds.
void run_child(const std::string& suffix, std::string argument);

}  // namespace bench
