// Evidence as JSON. Each record is a list of its fields, in one order for both ways.
#include <fmt/core.h>

#include <cerrno>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>
#include <tuple>

#include "launcher/explain.hpp"
#include "launcher/text.hpp"
#include "trace/schema.hpp"

namespace launcher {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

auto fields(trace::HasSchema auto& v) { return trace::members_of(v); }
auto fields(Is<ReuseEdge> auto& v) { return std::tie(v.earlier, v.later, v.buffer); }
auto fields(Is<Measurement> auto& v) { return std::tie(v.elapsed_us, v.runs, v.timeline); }
auto fields(Is<DeviceInfo> auto& v) {
  return std::tie(v.kind, v.name, v.description, v.hardware_queues, v.processors, v.memory_bytes,
                  v.memory_bytes_per_second, v.launch_blocking);
}
auto fields(Is<Evidence> auto& v) {
  return std::tie(v.device, v.requested, v.trials, v.serial, v.spread, v.chosen, v.reuse_edges,
                  v.labels, v.warnings);
}

constexpr Mode last_of(Mode) { return Mode::kReplay; }
constexpr Activity last_of(Activity) { return Activity::kDownload; }
constexpr DeviceKind last_of(DeviceKind) { return DeviceKind::kCuda; }

template <typename T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

template <typename T>
Json encode(const T& value) {
  if constexpr (requires { fields(value); }) {
    return std::apply([](const auto&... field) { return Json::array({encode(field)...}); },
                      fields(value));
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& element : value) list.push_back(encode(element));
    return list;
  } else if constexpr (std::is_same_v<T, double>) {
    return std::round(value * 100) / 100;
  } else if constexpr (std::is_same_v<T, bool> || std::is_enum_v<T>) {
    return static_cast<int>(value);
  } else {
    return value;
  }
}

void require(bool holds, const char* problem) {
  if (!holds) throw Error(ErrorCode::kInvalidArgument, problem);
}

template <typename T>
void decode(const Json& json, T& value) {
  if constexpr (requires { fields(value); }) {
    require(json.is_array() && json.size() == std::tuple_size_v<decltype(fields(value))>,
            "a record has the wrong fields");
    std::size_t next = 0;
    std::apply([&](auto&... field) { (decode(json[next++], field), ...); }, fields(value));
  } else if constexpr (List<T>) {
    require(json.is_array(), "a list is missing");
    for (const Json& element : json) decode(element, value.emplace_back());
  } else if constexpr (std::is_enum_v<T>) {
    require(json.is_number_unsigned() && json <= static_cast<int>(last_of(value)),
            "a mode, activity or kind of device is unknown");
    value = static_cast<T>(json.get<int>());
  } else if constexpr (std::is_integral_v<T>) {
    require(json.is_number_integer(), "a whole number is missing");
    value = static_cast<T>(json.get<std::int64_t>());
  } else {
    json.get_to(value);
  }
}

}  // namespace

void save_evidence(const std::filesystem::path& file, const Evidence& evidence) {
  const Json json{{"version", kVersion}, {"evidence", encode(evidence)}};
  save_text(file, json.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n');
}

Evidence load_evidence(const std::filesystem::path& file) {
  std::ifstream in(file);
  in.peek();  // A folder opens, and fails only when read.
  if (!in) {
    const std::string cause = std::generic_category().message(errno);
    throw Error(ErrorCode::kIoError,
                fmt::format("cannot read {}: {}", quote(file.string()), cause));
  }
  try {
    const Json json = Json::parse(in);
    require(json.at("version") == kVersion, "it is of another version");
    Evidence evidence;
    decode(json.at("evidence"), evidence);
    return evidence;
  } catch (const std::exception& error) {
    throw Error(
        ErrorCode::kInvalidArgument,
        fmt::format("{} is not saved evidence: {}", quote(file.string()), printable(error.what())));
  }
}

}  // namespace launcher
