#pragma once

#include <span>
#include <string>

#include "launcher/plan.hpp"

namespace launcher::cli {

std::string passes_as_text(const Graph& graph, std::span<const PassSummary> passes);
std::string passes_as_json(const Graph& graph, std::span<const PassSummary> passes);

}  // namespace launcher::cli
