#include "launcher/launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "device/fork.hpp"
#include "job/executor.hpp"
#include "ops/contents.hpp"
#include "passes/pipeline.hpp"
#include "sync/cores.hpp"

#if LAUNCHER_HAS_CUDA
#include "ops/cuda/library.hpp"
#endif

namespace launcher {
namespace {

using Scope = device::Device::Scope;

// The driver stops scaling about here.
constexpr int kMostThreadsByDefault = 8;

LauncherOptions completed(LauncherOptions options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("threads must be from 1 to {}, or 0 for the default, not {}",
                            kMaxThreads, options.threads));
  }
  if (options.threads == 0) options.threads = std::min(usable_cores(), kMostThreadsByDefault);
  return options;
}

std::span<const passes::Pass> passes_for([[maybe_unused]] const device::Device& device) {
#if LAUNCHER_HAS_CUDA
  if (device.info().kind == DeviceKind::kCuda) {
    return passes::for_architecture(ops::cuda::architecture_of(device.ordinal()));
  }
#endif
  return passes::all();
}

tune::Store store_for(const LauncherOptions& options, const DeviceInfo& device) {
  if (!options.store_choices) return {};
  std::string setting =
      fmt::format("version {}, {}, {} processors, {} queues, blocking {}, {} threads, passes",
                  version(), device.description, device.processors, device.hardware_queues,
                  device.launch_blocking, options.threads);
  for (const passes::Pass& pass : passes::all()) setting += fmt::format(" {}", pass.name);
  return {disk::Cache::default_folder(), std::move(setting)};
}

}  // namespace

std::string_view version() noexcept { return LAUNCHER_VERSION; }

std::size_t Program::streams() const {
  return impl_->plan->as_written().schedule(plan::Variant::kThreads, true)->stream_count;
}

std::size_t Program::peak_bytes() const noexcept {
  const auto& blocks = impl_->plan->as_written().memory().block_bytes;
  return std::reduce(blocks.begin(), blocks.end());
}

std::size_t Program::lendable_bytes() const noexcept { return impl_->plan->device_bytes(); }

struct Launcher::Engine {
  explicit Engine(const LauncherOptions& options) : device(device::open_device(options.device)) {
    const Scope scope(*device);
    ops::preload(device->info().kind);
    executor.emplace(*device, options,
                     job::Executor::Parts{{ops::write_contents, ops::enqueue_contents},
                                          passes_for(*device),
                                          store_for(options, device->info())});
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() {
    const Scope scope(*device);
    executor.reset();
  }

  // Begins each call that needs the device or the threads.
  [[nodiscard]] Scope enter() const {
    device::refuse_if_forked();
    return Scope(*device);
  }

  // The same object, which may then be dropped where the device is not current.
  template <typename T>
  std::shared_ptr<T> for_any_thread(std::shared_ptr<T> object, std::size_t pooled_bytes = 0) {
    T* address = object.get();
    return {address, [this, pooled_bytes, owner = std::move(object)](T* /*address*/) mutable {
              const Scope scope(*device);
              owner.reset();
              if (pooled_bytes != 0) executor->note_freed(pooled_bytes);
            }};
  }

  std::unique_ptr<device::Device> device;
  std::optional<job::Executor> executor;
};

Launcher::Launcher(const LauncherOptions& options)
    : engine_(std::make_unique<Engine>(completed(options))) {}

Launcher::~Launcher() {
  // Its threads are the parent's, and could never be joined.
  if (device::is_forked()) std::ignore = engine_.release();
}

Program Launcher::prepare(const Graph& graph) {
  const Scope scope = engine_->enter();
  return Program(engine_->executor->prepare(graph));
}

Job Launcher::submit(const Program& program, RunOptions options) {
  const Scope scope = engine_->enter();
  return Job(engine_->executor->submit(program.impl_, std::move(options), false));
}

Job Launcher::submit(const Graph& graph, RunOptions options) {
  return submit(prepare(graph), std::move(options));
}

JobResult Launcher::run(const Program& program, RunOptions options) {
  const Scope scope = engine_->enter();
  const auto job = engine_->executor->submit(program.impl_, std::move(options), true);
  job->wait_for(std::nullopt);
  if (job->result().error) throw Error(*job->result().error);
  return std::move(job->result());
}

JobResult Launcher::run(const Graph& graph, RunOptions options) {
  return run(prepare(graph), std::move(options));
}

bool Launcher::try_replay(const Program& program, const RunOptions& options, Stream stream) {
  const Scope scope = engine_->enter();
  return engine_->executor->try_replay(program.impl_, options, stream);
}

bool Launcher::fuse_ahead(const Program& program) {
  const Scope scope = engine_->enter();
  return engine_->executor->fuse_ahead(program.impl_.get());
}

std::vector<Trial> Launcher::trials(const Program& program) const {
  return engine_->executor->trials(program.impl_.get());
}

std::shared_ptr<void> Launcher::allocate(std::size_t size_bytes, Memory memory) {
  const Scope scope = engine_->enter();
  return engine_->for_any_thread(
      engine_->executor->allocate(std::max<std::size_t>(size_bytes, 1), memory),
      memory == Memory::kHost ? 0 : size_bytes);
}

std::shared_ptr<void> Launcher::open_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                            std::size_t size_bytes) {
  const Scope scope = engine_->enter();
  return engine_->for_any_thread(engine_->device->open_memory(handle, offset_bytes, size_bytes));
}

std::shared_ptr<void> Launcher::pin(void* address, std::size_t size_bytes) {
  if (address == nullptr || size_bytes == 0) {
    throw Error(ErrorCode::kInvalidArgument,
                "memory to pin needs an address and at least one byte");
  }
  const Scope scope = engine_->enter();
  return engine_->for_any_thread(engine_->device->pin(address, size_bytes));
}

SharedEvent Launcher::open_event(const IpcHandle& handle) {
  const Scope scope = engine_->enter();
  return SharedEvent(engine_->for_any_thread<device::Event>(engine_->device->open_event(handle)));
}

std::size_t Launcher::free_bytes() const {
  const Scope scope = engine_->enter();
  return engine_->device->free_bytes();
}

void Launcher::trim() {
  const Scope scope = engine_->enter();
  engine_->executor->trim();
}

void Launcher::abandon(const std::string& reason) { engine_->executor->abandon(reason); }

const DeviceInfo& Launcher::device() const noexcept { return engine_->device->info(); }
LauncherStatus Launcher::status() const { return engine_->executor->status(); }

}  // namespace launcher
