#include "tune/store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace launcher::tune {
namespace {

using Json = nlohmann::json;

// Raise it when the variants or the meaning of the times change.
constexpr int kFormat = 1;

double seconds_of(Store::Time time) {
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

bool is_sound(const Findings& findings) {
  for (const auto& entry : findings.times_us) {
    for (const std::vector<double>& runs : entry.second) {
      if (runs.size() > kMostRuns || std::ranges::any_of(runs, [](double us) { return us < 0; })) {
        return false;
      }
    }
  }
  return !findings.kept || findings.times_us.contains(*findings.kept);
}

}  // namespace

std::string Store::key_for(std::uint64_t graph) const {
  return fmt::format("format {}, graph {:016x}, {}", kFormat, graph, setting_);
}

std::optional<Findings> Store::find(std::uint64_t graph, Time now) const {
  const std::optional<std::string> text = cache_.find(key_for(graph));
  if (!text) return std::nullopt;
  try {
    const Json json = Json::parse(*text);
    Findings findings;
    json.at("times_us").get_to(findings.times_us);
    if (json.contains("kept")) findings.kept = json.at("kept").get<PassSet>();
    const std::chrono::duration<double> age(seconds_of(now) - json.at("saved").get<double>());
    if (abs(age) <= kLifetime && is_sound(findings)) return findings;
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void Store::save(std::uint64_t graph, const Findings& findings) const {
  Json json{{"saved", seconds_of(Time::clock::now())}, {"times_us", findings.times_us}};
  if (findings.kept) json["kept"] = *findings.kept;
  cache_.store(key_for(graph), json.dump());
}

}  // namespace launcher::tune
