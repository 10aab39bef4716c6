#pragma once

#include <string>

#include "launcher/plan.hpp"

namespace launcher::cli {

// `name` is the DAG's, and may be empty.
std::string plan_as_text(const std::string& name, const PlanSummary& plan);
std::string plan_as_dot(const std::string& name, const PlanSummary& plan);
std::string plan_as_json(const std::string& name, const PlanSummary& plan);

}  // namespace launcher::cli
