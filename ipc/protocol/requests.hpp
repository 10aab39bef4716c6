#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ipc/protocol/dag_source.hpp"
#include "launcher/job.hpp"

namespace launcher::ipc {

inline constexpr std::int64_t kMaxRepeat = 10'000'000;
inline constexpr std::int64_t kMaxTimeoutMs = 1'000'000'000;
inline constexpr std::size_t kMaxNameBytes = 256;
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
  /// An absolute path for the last run's Chrome trace, or empty.
  std::filesystem::path trace;
  Fusion fusion = Fusion::kAuto;
  int priority = 0;
  /// For each run, from its start. Zero means the daemon's default.
  std::chrono::milliseconds timeout{0};
  /// Jobs that must be done first.
  std::vector<std::int64_t> after;
  /// The handle of a shared CUDA event that must happen first, or 0.
  std::int64_t after_event = 0;
  /// For `out` and `trace`. The default is that of the process that connected.
  std::optional<std::filesystem::perms> umask;
  /// Takes named buffers that a failed job left half written as they are.
  bool accept_partial = false;
  /// Sends the rounds so far of a long loop, a few times a second.
  bool progress = false;
};

/// Where an array starts in shared memory.
struct Place {
  std::int64_t handle = 0;
  std::size_t offset_bytes = 0;
  /// What the client put there. If given, it must be the type of the buffer.
  std::optional<TensorType> type;
};

/// What a run's buffers hold, and where its outputs go. Each list is by the DAG's own names.
struct RunData {
  /// New contents: in shared host memory, as nested lists, or as an object with a "file".
  std::vector<std::pair<std::string, std::variant<Place, Value>>> inputs;
  /// For external buffers: shared memory, or the name of a named buffer.
  std::vector<std::pair<std::string, std::variant<Place, Value>>> bind;
  std::vector<std::pair<std::string, Place>> outputs;
};

struct SubmitRequest {
  DagSource dag;
  RunSettings settings;
  RunData data;
};
struct PrepareRequest {
  DagSource dag;
};
struct RunRequest {
  std::int64_t handle = 0;
  RunSettings settings;
  RunData data;
};
struct StoreRequest {
  std::string name;
  /// As a member of a DAG's "buffers".
  Value buffer;
  /// Contents in shared host memory.
  std::optional<Place> from;
  /// It outlasts the connection.
  bool keep = false;
  /// It may take the name from another buffer.
  bool replace = false;
};
struct FetchRequest {
  std::string name;
  /// An absolute path for the .npy file.
  std::filesystem::path file;
  /// As in RunSettings.
  std::optional<std::filesystem::perms> umask;
  bool accept_partial = false;
};
/// With neither CUDA handle, it shares the memory of the descriptor that comes with it.
struct ShareRequest {
  bool pin = false;
  std::optional<IpcHandle> cuda_memory;
  std::size_t offset_bytes = 0;
  std::size_t size_bytes = 0;
  std::optional<IpcHandle> cuda_event;
};
struct ReleaseRequest {
  /// A handle, or the name of a named buffer.
  std::variant<std::int64_t, std::string> what;
};
struct CancelRequest {
  std::int64_t job = 0;
};
struct StatusRequest {};
struct WatchRequest {};
struct StopRequest {};

using Request = std::variant<SubmitRequest, PrepareRequest, RunRequest, StoreRequest, ShareRequest,
                             ReleaseRequest, CancelRequest, StatusRequest, WatchRequest,
                             StopRequest, FetchRequest>;

/// Throws kInvalidRequest, or as guard_request() does. It sets `id` even then, if the line
/// shows one. The DAG is not checked otherwise.
Request parse_request(std::string_view line, RequestId& id, const Admit& admit = {},
                      const InputShape& input_shape = {});

/// The line for `request`, with its line break. Throws kInvalidArgument if a path or the DAG's
/// text is not UTF-8, since it would arrive changed.
std::string encode_request(const Request& request, const RequestId& id = {});

}  // namespace launcher::ipc
