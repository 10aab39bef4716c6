#include "ipc/service/holdings.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <span>
#include <utility>

#include "ipc/socket/shared_memory.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

/// About what a task or a buffer takes on the host, with its part of the plan.
constexpr std::size_t kBytesPerItem = 1024;
constexpr std::size_t kLargeBytes = 4 * kMebibyte;

using Members = std::span<const Value::Object::value_type>;

/// Empty if they are malformed, which read_dag() reports.
Members buffers_of(const Value& document) {
  const Value* buffers = member_of(document, "buffers");
  return buffers != nullptr && buffers->is<Value::Object>() ? buffers->as_object() : Members();
}

std::vector<Prepared::External> externals_of(const Graph& graph, Members buffers,
                                             const DagOrigin& origin) {
  std::vector<Prepared::External> externals;
  for (const auto& [name, buffer] : buffers) {
    const Value* external = member_of(buffer, "external");
    if (external == nullptr || !external->as_bool()) continue;
    externals.push_back({read_buffer(origin, name, buffer), *graph.find_buffer(name)});
  }
  if (externals.empty()) return externals;
  std::vector<bool> written(graph.buffer_count());
  for (std::size_t task = 0; task < graph.task_count(); ++task) {
    for (const BufferId id : graph.writes(static_cast<TaskId>(task))) written[index_of(id)] = true;
  }
  for (Prepared::External& external : externals) external.written = written[index_of(external.id)];
  return externals;
}

std::set<std::string> untyped_of(Members buffers) {
  std::set<std::string> names;
  for (const auto& [name, buffer] : buffers) {
    if (member_of(buffer, "dtype") == nullptr && member_of(buffer, "file") == nullptr) {
      names.insert(name);
    }
  }
  return names;
}

std::size_t host_bytes(const Graph& graph, Members buffers) {
  std::size_t size_bytes = (graph.task_count() + graph.buffer_count()) * kBytesPerItem;
  for (const auto& [name, buffer] : buffers) {
    if (member_of(buffer, "file") == nullptr && member_of(buffer, "data") == nullptr) continue;
    size_bytes += graph.type(*graph.find_buffer(name)).size_bytes();
  }
  return size_bytes;
}

/// Calls `step`, and starts what it throws with the DAG's source.
template <typename Step>
auto about(const DagSource& dag, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Error(error.code(), printable(dag.origin.source) + ": " + error.what());
  }
}

}  // namespace

void Holdings::admit(std::size_t tasks, std::size_t size_bytes) const {
  if (tasks > service_.limits().max_tasks) {
    throw Error(ErrorCode::kLimitExceeded,
                fmt::format("it has more than {} tasks, which is the limit (--max-tasks)",
                            service_.limits().max_tasks));
  }
  service_.store().require_room(*account_, std::max(tasks * kBytesPerItem, size_bytes));
}

std::shared_ptr<const Prepared> Holdings::load(const DagSource& dag, bool files_are_late) const {
  std::shared_ptr<void> tidier;
  bool is_large = false;
  // Each limit is checked before the step that would spend what it guards.
  const auto admit_dag = [&](std::size_t tasks, std::size_t size_bytes) {
    if (std::max(tasks * kBytesPerItem, size_bytes) >= kLargeBytes &&
        !std::exchange(is_large, true)) {
      tidier = {nullptr, [&service = service_](void* /*none*/) { service.tidy_soon(); }};
    }
    admit(tasks, size_bytes);
  };
  auto document = document_of(dag, admit_dag);
  std::vector<LateBuffer> late;
  if (files_are_late) late = put_off_files(document, dag.origin, service_.pending_files());
  const Members buffers = buffers_of(*document);
  const std::size_t tasks = count_tasks(member_of(*document, "tasks"));
  std::size_t size_bytes = tasks * kBytesPerItem;
  for (ArrayFiles arrays; const auto& buffer : buffers) {
    size_bytes += file_bytes(buffer.second, dag.origin, arrays);
  }
  about(dag, [&] { admit_dag(tasks, size_bytes); });

  InputFiles files;
  if (const auto* file = std::get_if<DagFile>(&dag.content)) files.add_unwatched(file->path);
  for (const LateBuffer& buffer : late) files.add_unwatched(buffer.file);
  const Graph graph = read_dag(*document, dag.origin, service_.registry(),
                               [&](const std::filesystem::path& file) { files.add(file); });
  return about(dag, [&] {
    auto charge = service_.store().charge(account_, host_bytes(graph, buffers));
    auto externals = externals_of(graph, buffers, dag.origin);
    auto untyped = untyped_of(buffers);
    document.reset();
    const Program program = service_.launcher().prepare(graph);
    service_.store().require_room(*account_, program.peak_bytes());
    return std::make_shared<const Prepared>(Prepared{tidier,
                                                     graph,
                                                     program,
                                                     {graph.name(), graph.task_count()},
                                                     std::move(externals),
                                                     program.streams(),
                                                     program.peak_bytes(),
                                                     std::move(charge),
                                                     std::move(files),
                                                     std::move(late),
                                                     std::move(untyped)});
  });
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
  return add_held(
      Block{hold(request.size_bytes, open), request.size_bytes, Memory::kDevice,
            service_.allocations().find({reinterpret_cast<const char*>(request.cuda_memory->data()),
                                         request.cuda_memory->size()}),
            request.offset_bytes});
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
  struct stat file{};
  if (::fstat(attached.get(), &file) != 0) throw system_failure("cannot identify shared memory");
  return {hold(mapping.size_bytes, open), mapping.size_bytes, pin ? Memory::kPinned : Memory::kHost,
          service_.allocations().find(fmt::format("{}:{}", file.st_dev, file.st_ino))};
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
  service_.pool().post_long(
      [&launcher = service_.launcher(), held = std::exchange(held_, {})]() mutable {
        held.clear();
        launcher.trim();
      });
}

}  // namespace launcher::ipc
