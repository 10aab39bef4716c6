#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>

#include "ipc/protocol/dag_source.hpp"
#include "launcher/job.hpp"

namespace launcher::ipc {

inline constexpr std::int64_t kMaxRepeat = 10'000'000;
/// An id is repeated on every event.
inline constexpr std::size_t kMaxIdBytes = 1024;

/// A request's `id`, as JSON. Empty if it has none.
struct RequestId {
  std::string json;
};

/// How a DAG is run and reported.
struct RunSettings {
  Mode mode = Mode::kAuto;
  bool task_events = true;
  /// Runs, one after another. Each is a job.
  std::int64_t repeat = 1;
  /// An absolute path for the last run's outputs, or empty.
  std::filesystem::path out;
};

struct SubmitRequest {
  DagSource dag;
  RunSettings settings;
};
struct CancelRequest {
  std::int64_t job = 0;
};
struct StatusRequest {};
struct StopRequest {};

using Request = std::variant<SubmitRequest, CancelRequest, StatusRequest, StopRequest>;

/// Throws kInvalidRequest. It sets `id` even then, if the line shows one. The DAG is not checked.
Request parse_request(std::string_view line, RequestId& id);

/// The line for `request`, with its line break. Throws kInvalidArgument if a path or the DAG's
/// text is not UTF-8, since it would arrive changed.
std::string encode_request(const Request& request, const RequestId& id = {});

}  // namespace launcher::ipc
