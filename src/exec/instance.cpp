#include "exec/instance.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "launcher/text.hpp"

namespace launcher::exec {
namespace {

using graph::Storage;

// For its tables and flow graphs, so that the pool's limits hold for plans with little data too.
constexpr std::size_t kHostBytesPerItem = 64;

void* offset_by(void* base, std::size_t offset_bytes) {
  return base == nullptr ? nullptr : static_cast<std::byte*>(base) + offset_bytes;
}

bool is_pending(device::Event* event) noexcept {
  try {
    return event != nullptr && !event->done();
  } catch (const Error&) {
    return false;  // After a fault nothing more runs.
  }
}

}  // namespace

Instance::Instance(const Compiled& compiled, device::Device& device,
                   std::atomic<std::size_t>& device_bytes)
    : held(compiled.structure().buffers.size()),
      device_(device),
      device_bytes_(device_bytes),
      addresses_(held.size()) {
  const plan::MemoryPlan& memory = compiled.memory();
  for (const Memory kind : {Memory::kDevice, Memory::kHost, Memory::kPinned}) {
    const std::size_t block_bytes = memory.block_bytes[plan::block_of(kind)];
    if (block_bytes != 0) blocks_[plan::block_of(kind)] = device.allocate(block_bytes, kind);
    size_bytes_ += block_bytes;
  }
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    const graph::Buffer& buffer = compiled.structure().buffers[i];
    if (buffer.storage == Storage::kDeclared || buffer.storage == Storage::kTemporary) {
      addresses_[i] = offset_by(blocks_[plan::block_of(buffer.memory)].get(), memory.offsets[i]);
    }
  }
  place_views(compiled.structure());
  if (compiled.has_alarm()) {
    alarm_word_ = device.allocate(sizeof(std::uintptr_t), Memory::kPinned);
    addresses_.push_back(new (alarm_word_.get()) std::uintptr_t{0});
  }
  size_bytes_ += kHostBytesPerItem * (held.size() + compiled.structure().tasks.size());
  counted_bytes_ = memory.block_bytes[plan::block_of(Memory::kDevice)];
  device_bytes_ += counted_bytes_;
}

Instance::~Instance() {
  while (is_pending(last_replay.get())) std::this_thread::sleep_for(std::chrono::microseconds(100));
  device_bytes_ -= counted_bytes_;
}

std::uintptr_t Instance::take_alarm_mark() noexcept {
  return alarm_word_ ? std::exchange(*static_cast<std::uintptr_t*>(alarm_word_.get()), 0) : 0;
}

void Instance::replay_on(const Armed& armed, Stream stream) {
  if (last_replay) {
    last_replay->await_on(stream);
  } else {
    last_replay = device_.create_event(false);
  }
  armed.recordings.front()->launch(stream);
  last_replay->record(stream);
}

void Instance::place_views(const graph::Structure& structure) {
  for (std::size_t i = 0; i < structure.buffers.size(); ++i) {
    const graph::Buffer& buffer = structure.buffers[i];
    if (buffer.storage == Storage::kView) {
      addresses_[i] = offset_by(address(buffer.root), buffer.offset_bytes);
    }
  }
}

void Instance::bind(const Compiled& compiled, const Bindings& bindings) {
  if (bindings == bindings_) return;
  bindings_ = bindings;
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    addresses_[index_of(compiled.externals()[i])] = bindings[i];
  }
  place_views(compiled.structure());
}

void Instance::launch_task(const Compiled& compiled, std::uint32_t index,
                           TaskContext context) const {
  const graph::Task& task = compiled.structure().tasks[index];
  if (task.kind == graph::TaskKind::kTransfer) {
    const std::size_t size_bytes = compiled.structure().buffer(task.reads[0]).size_bytes;
    if (size_bytes == 0) return;
    device_.copy(address(task.writes[0]), address(task.reads[0]), size_bytes, context.stream);
    return;
  }
  context.reads = task.reads;
  context.writes = task.writes;
  context.addresses = addresses_;
  if (const auto& offsets = compiled.memory().scratch_offsets; !offsets.empty()) {
    context.scratch = offset_by(blocks_[plan::block_of(Memory::kDevice)].get(), offsets[index]);
  }
  compiled.function(task)(context);
  device_.check_launches();
}

Instance::Armed* Instance::find_armed(const Schedule& schedule, const Bindings& bindings,
                                      bool traced) {
  const auto found = std::ranges::find_if(armed_, [&](const Armed& armed) {
    return armed.schedule.get() == &schedule && armed.traced == traced &&
           (schedule.segments.empty() || armed.bindings == bindings);
  });
  if (found == armed_.end()) return nullptr;
  armed_.splice(armed_.begin(), armed_, found);
  return &armed_.front();
}

Instance::Armed& Instance::arm(const Compiled& compiled, std::shared_ptr<const Schedule> schedule,
                               Workers& workers, const TaskContext& context, bool traced) {
  Armed armed{.traced = traced};
  if (traced) armed.stamps.resize(2 * compiled.structure().tasks.size());
  for (auto& stamp : armed.stamps) stamp = device_.create_event(true);
  if (!schedule->segments.empty()) armed.bindings = bindings_;
  for (const plan::Segment& segment : schedule->segments) {
    armed.recordings.push_back(segment.items.empty() ? nullptr
                                                     : record(compiled, segment, context, armed));
  }
  if (schedule->plan.chains.size() > 1) {
    armed.flow = std::make_unique<Flow>(workers, schedule->plan.chain_edges);
  }
  // Of the variants that only `auto` uses, one at a time is worth its memory.
  armed_.remove_if([&](const Armed& old) {
    if (traced) return old.traced;
    const Variant variant = old.schedule->variant;
    if (variant == schedule->variant) return old.schedule != schedule;
    return variant != variant_of(mode_of(variant));
  });
  if (armed_.size() > kMaxBindings + 2) armed_.pop_back();
  armed.schedule = std::move(schedule);
  return armed_.emplace_front(std::move(armed));
}

std::unique_ptr<device::Recording> Instance::record(const Compiled& compiled,
                                                    const plan::Segment& segment,
                                                    const TaskContext& context,
                                                    const Armed& armed) {
  std::uint32_t current = graph::kNone;
  const device::RecordingScript script{
      .node_count = segment.items.size(),
      .parents = [&](std::size_t node) { return segment.edges[node]; },
      .enqueue =
          [&](std::size_t node, Stream stream, bool follows_kernel) {
            current = segment.items[node];
            TaskContext recording = context;
            recording.stream = stream;
            recording.early_launch = follows_kernel && !armed.traced &&
                                     compiled.structure().tasks[current].traits.early_launch;
            if (armed.traced) armed.before(current).record_in_replay(stream);
            launch_task(compiled, current, recording);
            if (armed.traced) armed.after(current).record_in_replay(stream);
          }};
  try {
    return device_.record(script, context.stream);
  } catch (...) {
    const Error error = current_error(ErrorCode::kTaskFailed);
    if (current == graph::kNone) throw;
    throw Error(error.code(),
                fmt::format("recording stopped at task {}: {}",
                            quote(compiled.structure().task_name(current)), error.what()));
  }
}

}  // namespace launcher::exec
