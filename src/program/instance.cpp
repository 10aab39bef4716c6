#include "program/instance.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "graph/alarm.hpp"

namespace launcher::program {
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

Instance::Instance(const Form& form, const Bindings& bindings, device::Device& device,
                   std::atomic<std::size_t>& device_bytes)
    : held(form.structure().buffers.size()),
      device_(device),
      device_bytes_(device_bytes),
      addresses_(held.size()) {
  allocate_on_host(form);
  if (form.lent_block(bindings) == nullptr) take_device_block(form);
  size_bytes_ += counted_bytes_;
  place_buffers(form);
}

Instance::Instance(const Form& form, const Instance& around)
    : held(form.structure().buffers.size()),
      device_(around.device_),
      device_bytes_(around.device_bytes_),
      signals_(around.signals_),
      addresses_(held.size()) {
  allocate_on_host(form);
}

void Instance::allocate_on_host(const Form& form) {
  for (const Memory kind : {Memory::kHost, Memory::kPinned}) {
    const std::size_t block_bytes = form.memory().block_bytes[plan::block_of(kind)];
    if (block_bytes != 0) blocks_[plan::block_of(kind)] = device_.allocate(block_bytes, kind);
    size_bytes_ += block_bytes;
  }
  size_bytes_ += kHostBytesPerItem * (held.size() + form.structure().tasks.size());
  if (!form.has_alarm()) return;
  const std::size_t controls = form.structure().controls.size();
  if (signals_ == nullptr || controls != 0) {
    pinned_words_ = device_.allocate(sizeof(device::Signals) + (controls * sizeof(ControlWords)),
                                     Memory::kPinned);
    auto* own = new (pinned_words_.get()) device::Signals();
    if (signals_ == nullptr) signals_ = own;
    words_ = static_cast<ControlWords*>(offset_by(own, sizeof(device::Signals)));
    std::uninitialized_value_construct_n(words_, controls);
  }
  addresses_.push_back(&signals_->alarm);
  bodies_.resize(controls);
  for (std::size_t control = 0; control < controls; ++control) {
    for (const auto& body : form.bodies(control)) {
      bodies_[control].push_back(std::make_unique<Instance>(*body, *this));
      size_bytes_ += bodies_[control].back()->size_bytes_;
    }
  }
}

void Instance::take_device_block(const Form& form) {
  std::shared_ptr<void>& own = blocks_[plan::block_of(Memory::kDevice)];
  if (!own && form.device_bytes() != 0) {
    own = device_.allocate(form.device_bytes(), Memory::kDevice);
    device_bytes_ += counted_bytes_ = form.device_bytes();
  }
  device_block_ = own.get();
  only_borrows_ = false;
}

void Instance::place_buffers(const Form& form) {
  for (std::size_t i = 0; i < held.size(); ++i) {
    const graph::Buffer& buffer = form.structure().buffers[i];
    if (buffer.storage != Storage::kDeclared && buffer.storage != Storage::kTemporary) continue;
    void* block = buffer.memory == Memory::kDevice ? device_block_
                                                   : blocks_[plan::block_of(buffer.memory)].get();
    addresses_[i] = offset_by(block, form.memory().offsets[i]);
  }
  for (const plan::Alias& alias : form.memory().aliases.all) {
    addresses_[index_of(alias.buffer)] = offset_by(address(alias.source), alias.offset_bytes);
  }
  place_views(form.structure());
  if (!bodies_.empty()) place_bodies(form);
}

void Instance::place_bodies(const Form& form) {
  const graph::Structure& structure = form.structure();
  for (std::size_t task = 0; task < structure.tasks.size(); ++task) {
    const std::uint32_t control = structure.tasks[task].control;
    if (control == graph::kNone) continue;
    for (std::size_t which = 0; which < bodies_[control].size(); ++which) {
      const Form& inner = *form.bodies(control)[which];
      const std::vector<BufferId>& imports = structure.controls[control].bodies[which].imports;
      Instance& body = *bodies_[control][which];
      body.device_block_ =
          offset_by(device_block_, form.memory().scratch_offsets[task] + kBodyOffsetBytes);
      for (std::size_t i = 0; i < imports.size(); ++i) {
        body.addresses_[index_of(inner.externals()[i])] = address(imports[i]);
      }
      body.place_buffers(inner);
    }
  }
}

void Instance::reset_loops() noexcept {
  *signals_ = {};
  std::fill_n(words_, bodies_.size(), ControlWords{});
}

device::Decision Instance::decision(const Form& form, std::uint32_t task) const {
  const std::uint32_t index = form.structure().tasks[task].control;
  const graph::Control& control = form.structure().controls[index];
  device::Decision decision{.is_loop = control.is_loop(),
                            .limit = static_cast<std::uint64_t>(control.limit),
                            .mark = graph::mark_of(control),
                            .signals = signals_,
                            .status = &status(index),
                            .notes = static_cast<device::LoopNotes*>(
                                offset_by(device_block_, form.memory().scratch_offsets[task]))};
  if (!control.condition) return decision;
  const DType dtype = form.structure().buffer(*control.condition).type.dtype;
  decision.condition = address(*control.condition);
  decision.condition_bytes = static_cast<std::uint32_t>(size_of(dtype));
  // Minus zero is zero too.
  decision.mask = ~std::uint64_t{0} >> (64 - (8 * size_of(dtype)) + (is_integer(dtype) ? 0 : 1));
  return decision;
}

Instance::~Instance() {
  while (is_pending(last_replay.get())) std::this_thread::sleep_for(std::chrono::microseconds(100));
  device_bytes_ -= counted_bytes_;
}

std::uintptr_t Instance::take_alarm_mark() noexcept {
  return signals_ != nullptr ? std::exchange(signals_->alarm, 0) : 0;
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

void Instance::bind(const Form& form, const Bindings& bindings) {
  if (bindings == bindings_) return;
  if (void* lent = form.lent_block(bindings)) {
    device_block_ = lent;
  } else {
    take_device_block(form);
  }
  bindings_ = bindings;
  for (std::size_t i = 0; i < form.externals().size(); ++i) {
    addresses_[index_of(form.externals()[i])] = bindings[i];
  }
  place_buffers(form);
}

void Instance::launch_task(const Form& form, std::uint32_t index, TaskContext context) const {
  const graph::Task& task = form.structure().tasks[index];
  if (task.kind == graph::TaskKind::kTransfer) {
    const std::size_t size_bytes = form.structure().buffer(task.reads[0]).size_bytes;
    if (size_bytes == 0) return;
    device_.copy(address(task.writes[0]), address(task.reads[0]), size_bytes, context.stream);
    return;
  }
  const std::vector<bool>& is_idle = form.memory().aliases.is_idle;
  if (!is_idle.empty() && is_idle[index]) return;
  context.reads = task.reads;
  context.writes = task.writes;
  context.addresses = addresses_;
  if (const auto& offsets = form.memory().scratch_offsets; !offsets.empty()) {
    context.scratch = offset_by(device_block_, offsets[index]);
  }
  form.function(task)(context);
  device_.check_launches();
}

}  // namespace launcher::program
