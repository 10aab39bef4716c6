#pragma once

#include <string>

#include "launcher/plan.hpp"

namespace launcher::cli {

std::string plan_as_text(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion);
std::string plan_as_dot(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion);
std::string plan_as_json(const Graph& graph, const PlanSummary& plan, const FusionSummary& fusion);

/// With each line but the first moved to the right.
std::string indented(std::string_view lines);

}  // namespace launcher::cli
