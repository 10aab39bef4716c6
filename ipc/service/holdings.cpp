#include "ipc/service/holdings.hpp"

#include <fmt/core.h>

#include <utility>

#include "ipc/socket/shared_memory.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

/// A larger DAG is not planned a second time just to count its streams.
constexpr std::size_t kMaxMeasuredTasks = 16384;
constexpr std::size_t kMostStreams = 32;
/// About what a task or a buffer takes on the host, with its part of the plan.
constexpr std::size_t kBytesPerItem = 1024;

std::vector<Prepared::External> describe(const Graph& graph, std::vector<BufferSpec> specs) {
  std::vector<Prepared::External> externals;
  if (specs.empty()) return externals;
  std::vector<bool> written(graph.buffer_count());
  for (std::size_t task = 0; task < graph.task_count(); ++task) {
    for (const BufferId id : graph.writes(static_cast<TaskId>(task))) written[index_of(id)] = true;
  }
  externals.reserve(specs.size());
  for (BufferSpec& spec : specs) {
    const BufferId id = *graph.find_buffer(spec.name);
    externals.push_back({std::move(spec), id, written[index_of(id)]});
  }
  return externals;
}

/// The streams and the bytes of one run.
std::pair<std::size_t, std::size_t> measure(const Graph& graph, std::size_t room_bytes) {
  if (graph.task_count() > kMaxMeasuredTasks) {
    std::size_t size_bytes = 0;
    for (std::size_t i = 0; i < graph.buffer_count() && size_bytes <= room_bytes; ++i) {
      size_bytes += graph.type(static_cast<BufferId>(i)).size_bytes();
    }
    if (size_bytes <= room_bytes) return {kMostStreams, size_bytes};
  }
  const PlanSummary plan = describe_plan(graph);
  return {plan.streams, plan.peak_bytes};
}

}  // namespace

std::shared_ptr<const Prepared> Holdings::load(const DagSource& dag) const {
  DagBuffers buffers;
  const Graph graph = build_graph(dag, service_.registry(), &buffers);
  try {
    if (graph.task_count() > service_.limits().max_tasks) {
      throw Error(ErrorCode::kLimitExceeded,
                  fmt::format("it has {} tasks, and the limit is {} (--max-tasks)",
                              graph.task_count(), service_.limits().max_tasks));
    }
    const std::shared_ptr<void> charge = service_.store().charge(
        account_, (graph.task_count() + graph.buffer_count()) * kBytesPerItem + buffers.data_bytes);
    const auto [streams, size_bytes] = measure(graph, service_.store().room_bytes(*account_));
    service_.store().require_room(*account_, size_bytes);
    return std::make_shared<const Prepared>(Prepared{graph,
                                                     service_.launcher().prepare(graph),
                                                     {graph.name(), graph.task_count()},
                                                     describe(graph, std::move(buffers.externals)),
                                                     streams,
                                                     size_bytes,
                                                     charge});
  } catch (const Error& error) {
    throw Error(error.code(), printable(dag.origin.source) + ": " + error.what());
  }
}

std::int64_t Holdings::add(const std::shared_ptr<const Prepared>& prepared) {
  return add_held(std::static_pointer_cast<const Prepared>(
      hold(0, [&] { return std::const_pointer_cast<Prepared>(prepared); })));
}

std::int64_t Holdings::share(const ShareRequest& request, const Descriptor& attached) {
  Launcher& launcher = service_.launcher();
  if (request.cuda_event) {
    return add_held(std::static_pointer_cast<const SharedEvent>(hold(0, [&] {
      return std::make_shared<SharedEvent>(launcher.open_event(*request.cuda_event));
    })));
  }
  if (!request.cuda_memory) return add_held(map_host(attached, request.pin));
  const auto open = [&] {
    return launcher.open_memory(*request.cuda_memory, request.offset_bytes, request.size_bytes);
  };
  return add_held(Block{hold(request.size_bytes, open), request.size_bytes, Memory::kDevice});
}

Block Holdings::map_host(const Descriptor& attached, bool pin) const {
  if (!attached) {
    throw Error(ErrorCode::kInvalidRequest,
                R"(it needs "cuda_memory", "cuda_event", or a descriptor sent with its line)");
  }
  const Mapping mapping = map_sealed(attached.get());
  const auto open = [&]() -> std::shared_ptr<void> {
    if (!pin) return mapping.bytes;
    struct Pinned {
      std::shared_ptr<void> mapped;
      std::shared_ptr<void> pin;  // Dropped first.
    };
    void* start = mapping.bytes.get();
    return {std::make_shared<Pinned>(
                Pinned{mapping.bytes, service_.launcher().pin(start, mapping.size_bytes)}),
            start};
  };
  return {hold(mapping.size_bytes, open), mapping.size_bytes,
          pin ? Memory::kPinned : Memory::kHost};
}

std::shared_ptr<void> Holdings::hold(std::size_t size_bytes, const Store::Opener& open) const {
  return service_.store().hold(account_, Store::Kind::kHandle, size_bytes, open);
}

std::int64_t Holdings::add_held(Held held) {
  return held_.emplace(service_.new_handle(), std::move(held)).first->first;
}

const Holdings::Held& Holdings::at(std::int64_t handle) const {
  if (const auto found = held_.find(handle); found != held_.end()) return found->second;
  throw Error(ErrorCode::kNotFound,
              fmt::format("there is no handle {} on this connection; a handle ends with its "
                          "release, its connection, or a restart",
                          handle));
}

template <typename T>
const T& Holdings::get(std::int64_t handle, std::string_view kind) const {
  if (const T* held = std::get_if<T>(&at(handle))) return *held;
  throw Error(ErrorCode::kInvalidArgument, fmt::format("handle {} is not {}", handle, kind));
}

std::size_t Holdings::count_externals(std::int64_t handle) const {
  const auto found = held_.find(handle);
  if (found == held_.end()) return 0;
  const auto* dag = std::get_if<std::shared_ptr<const Prepared>>(&found->second);
  return dag != nullptr ? (*dag)->externals.size() : 0;
}

const std::shared_ptr<const Prepared>& Holdings::prepared(std::int64_t handle) const {
  return get<std::shared_ptr<const Prepared>>(handle, "a prepared DAG");
}

const Block& Holdings::block(std::int64_t handle) const {
  return get<Block>(handle, "shared memory");
}

const std::shared_ptr<const SharedEvent>& Holdings::event(std::int64_t handle) const {
  return get<std::shared_ptr<const SharedEvent>>(handle, "an event");
}

void Holdings::release(std::int64_t handle) {
  static_cast<void>(at(handle));
  held_.erase(handle);
}

void Holdings::release_all() {
  if (account_->handles != 0) service_.store().remove_all(*account_);
  if (held_.empty()) return;
  // Unmapping may wait for anybody's kernels, so all of it takes one thread.
  service_.pool().post_long([held = std::exchange(held_, {})]() mutable { held.clear(); });
}

}  // namespace launcher::ipc
