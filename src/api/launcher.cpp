#include "launcher/launcher.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>

#include "exec/executor.hpp"
#include "ops/contents.hpp"

namespace launcher {
namespace {

using Scope = device::Device::Scope;

// The driver stops scaling about here.
constexpr int kMostThreadsByDefault = 8;

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

LauncherOptions completed(LauncherOptions options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("threads must be from 1 to {}, or 0 for the default, not {}",
                            kMaxThreads, options.threads));
  }
  if (options.threads == 0) options.threads = std::min(usable_cores(), kMostThreadsByDefault);
  return options;
}

}  // namespace

std::string_view version() noexcept { return LAUNCHER_VERSION; }

struct Launcher::Engine {
  explicit Engine(const LauncherOptions& options) : device(device::open_device(options.device)) {
    const Scope scope(*device);
    ops::preload(device->info().kind);
    executor.emplace(*device, options,
                     exec::Generators{ops::write_contents, ops::enqueue_contents});
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() {
    const Scope scope(*device);
    executor.reset();
  }

  std::unique_ptr<device::Device> device;
  std::optional<exec::Executor> executor;
};

Launcher::Launcher(const LauncherOptions& options)
    : engine_(std::make_unique<Engine>(completed(options))) {}

Launcher::~Launcher() = default;

Program Launcher::prepare(const Graph& graph) {
  const Scope scope(*engine_->device);
  return Program(engine_->executor->prepare(graph));
}

Job Launcher::submit(const Program& program, RunOptions options) {
  const Scope scope(*engine_->device);
  return Job(engine_->executor->submit(program.loaded_, std::move(options), false));
}

Job Launcher::submit(const Graph& graph, RunOptions options) {
  return submit(prepare(graph), std::move(options));
}

JobResult Launcher::run(const Program& program, RunOptions options) {
  const Scope scope(*engine_->device);
  const auto job = engine_->executor->submit(program.loaded_, std::move(options), true);
  job->wait_for(std::nullopt);
  if (job->result().error) throw Error(*job->result().error);
  return std::move(job->result());
}

JobResult Launcher::run(const Graph& graph, RunOptions options) {
  return run(prepare(graph), std::move(options));
}

const DeviceInfo& Launcher::device() const noexcept { return engine_->device->info(); }
LauncherStatus Launcher::status() const { return engine_->executor->status(); }

}  // namespace launcher
