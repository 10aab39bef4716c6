#include "torch/run/flight.hpp"

#include <algorithm>

#include "torch/operators/exposure.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

// Python's object for a tensor, once made, counts as a user. It may have attributes or be watched.
bool can_be_reused(const at::Tensor& old, const Layout& layout, const Place& place) {
  if (!old.defined() || old.use_count() != 1 || old.weak_use_count() != 1 || !is_plain(old)) {
    return false;
  }
  const c10::Storage& storage = old.storage();
  return storage.use_count() == 1 && std::cmp_equal(storage.nbytes(), place.size_bytes) &&
         old.unsafeGetTensorImpl()->autograd_meta() == nullptr && !old.is_inference() &&
         old.device() == place.device && layout.describes(old) && !is_exposed(storage);
}

}  // namespace

Flight::~Flight() {
  try {
    if (job_) join();
  } catch (...) {  // NOLINT(bugprone-empty-catch): nobody asked for the result.
  }
}

bool Flight::has_changed_streams() const {
  return started_on_ &&
         static_cast<CUstream_st*>(*started_on_) != gpu::current_stream(script_->device.index());
}

void Flight::join() {
  const Job job = *std::exchange(job_, std::nullopt);  // NOLINT(*-unchecked-optional-access)
  std::optional<Error> error;
  // PyTorch gives the call's memory to the next user on the stream that allocated it.
  if (uses_host_memory_ || has_changed_streams() || gpu::is_capturing(*started_on_)) {
    error = job.wait().error;
  } else {
    job.order_before(*started_on_);
  }
  if (const std::exception_ptr failure = call_->failure()) std::rethrow_exception(failure);
  if (error) throw Error(*error);
}

void Flight::await() {
  if (job_) join();
}

Tensors Flight::finish(std::span<at::Tensor> spares) {
  if (std::exchange(is_finished_, true)) {
    throw Error(ErrorCode::kInvalidArgument, "the call has already been finished");
  }
  await();
  const Trace& trace = script_->trace;
  Tensors made;
  made.reserve(trace.results.size());
  Copies copies;
  for (const auto& [view, first_alias, has_aliases] : trace.results) {
    if (first_alias != made.size()) {
      // Autograd must see that a write to one changes the other.
      at::Tensor alias = make_tensor(made[first_alias].storage(), view.layout);
      if (!alias.is_inference()) {
        alias.unsafeGetTensorImpl()->set_version_counter(
            made[first_alias].unsafeGetTensorImpl()->version_counter());
      }
      made.push_back(std::move(alias));
      continue;
    }
    const Slot& slot = trace.slots[view.slot];
    const Outgoing& block = *std::ranges::find(outgoing_, slot.block, &Outgoing::block);
    if (trace.blocks[slot.block].source == Source::kFresh) {
      made.push_back(make_tensor(block.memory, view.layout));
      continue;
    }
    Place place{nullptr, slot.size_bytes, script_->device_of(trace.blocks[slot.block])};
    fetch_ahead(spares, made.size());
    if (!spares.empty() && !has_aliases && can_be_reused(spares[made.size()], view.layout, place)) {
      made.push_back(std::move(spares[made.size()]));
    } else {
      if (!spares.empty()) spares[made.size()].reset();
      made.push_back(make_tensor(allocate_storage(slot.size_bytes, place.device), view.layout));
    }
    place.address = bytes_of(made.back().storage());
    copies.add(place, block.address + slot.offset_bytes);
  }
  for (auto& [block, address, memory] : outgoing_) {
    if (memory || trace.blocks[block].source != Source::kFrame) continue;
    const std::int64_t size_bytes = trace.blocks[block].size_bytes;
    memory = allocate_storage(size_bytes, script_->device);
    copies.add({bytes_of(memory), size_bytes, script_->device}, address);
  }
  for (const auto& [input, copy] : rewritten_) copies.add(input, copy);
  copies.flush();
  // The next call reuses the memory, and follows only the stream that this one started on.
  if (has_changed_streams()) gpu::drain(gpu::callers_stream(script_->device.index()));
  work_ = {};
  return made;
}

PendingWords Flight::read() {
  await();
  const Trace& trace = script_->trace;
  std::vector<std::uint64_t> words(trace.results.size());
  const bool is_on_gpu = script_->device.is_cuda();
  const std::span<std::uint64_t> pinned = is_on_gpu ? gpu::pinned_words() : std::span(words);
  std::ranges::fill(pinned, 0);
  Copies copies;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const Slot& slot = trace.slots[trace.results[i].view.slot];
    copies.add(
        {&pinned[i], slot.size_bytes, script_->device_of(trace.blocks[slot.block])},
        std::ranges::find(outgoing_, slot.block, &Outgoing::block)->address + slot.offset_bytes);
  }
  copies.flush();
  PendingWords pending{std::move(words)};
  if (is_on_gpu)
    pending.arrival.emplace(c10::kCUDA).record(gpu::callers_stream(script_->device.index()));
  return pending;
}

std::vector<std::uint64_t> PendingWords::get() && {
  if (arrival) {
    arrival->synchronize();
    std::copy_n(gpu::pinned_words().begin(), words.size(), words.begin());
  }
  return std::move(words);
}

Tensors Flight::frames() const {
  Tensors frames;
  for (const auto& [block, address, memory] : outgoing_) {
    if (script_->trace.blocks[block].source != Source::kFrame) continue;
    const auto size_bytes = script_->trace.blocks[block].size_bytes;
    frames.push_back(
        make_tensor(memory, {.dtype = at::kByte, .sizes = {size_bytes}, .strides = {1}}));
  }
  return frames;
}

}  // namespace launcher::pytorch
