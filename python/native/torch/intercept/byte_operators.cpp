#include "torch/intercept/byte_operators.hpp"

#include <ATen/Context.h>
#include <c10/util/flat_hash_map.h>

#include <cstring>

#include "torch/run/copies.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::int64_t kMostBytes = 1 << 20;

enum class Effect : std::uint8_t { kAllocates, kMakesZeros, kClears, kClones, kCopies, kEmbeds };

std::optional<Effect> effect_of(const Traits* traits) {
  using enum Effect;
  static const auto& effects = *new ska::flat_hash_map<const Traits*, Effect>{
      {&traits_of("aten::empty", "memory_format"), kAllocates},
      {&traits_of("aten::empty_strided", ""), kAllocates},
      {&traits_of("aten::new_empty_strided", ""), kAllocates},
      {&traits_of("aten::zeros", ""), kMakesZeros},
      {&traits_of("aten::zeros_like", ""), kMakesZeros},
      {&traits_of("aten::new_zeros", ""), kMakesZeros},
      {&traits_of("aten::zero_", ""), kClears},
      {&traits_of("aten::clone", ""), kClones},
      {&traits_of("aten::copy_", ""), kCopies},
      {&traits_of("aten::select_backward", ""), kEmbeds}};
  const auto found = effects.find(traits);
  return found != effects.end() ? std::optional(found->second) : std::nullopt;
}

// Copies that are made in the order given.
class InTurn {
 public:
  void add(const Place& to, const void* from) {
    const gpu::Copy copy{to.address, from, static_cast<std::size_t>(to.size_bytes)};
    if (to.device.is_cpu()) {
      from != nullptr ? std::memcpy(to.address, from, copy.size_bytes)
                      : std::memset(to.address, 0, copy.size_bytes);
      return;
    }
    const bool is_long = copy.size_bytes > gpu::kMostBytesInTurn;
    if (is_long || held_.size() == gpu::kMostInTurn) flush();
    device_ = to.device.index();
    is_long ? gpu::copy_many(device_, {&copy, 1}) : held_.push_back(copy);
  }

  void flush() {
    if (!held_.empty()) gpu::copy_in_turn(device_, held_);
    held_.clear();
  }

 private:
  c10::DeviceIndex device_ = 0;
  c10::SmallVector<gpu::Copy, gpu::kMostInTurn> held_;
};

// Where, in elements, select_backward puts its input, if that is in one piece.
std::optional<std::int64_t> start_of_row(const Deferred& call, const Layout& whole) {
  const c10::IValue& dimension = call.values[2];
  const c10::IValue& index = call.values[3];
  if (!dimension.isInt() || dimension.toInt() != 0 || !index.isInt() || whole.sizes.empty() ||
      !std::ranges::equal(std::span(whole.sizes).subspan(1), call.inputs[0].layout.sizes)) {
    return std::nullopt;
  }
  const std::int64_t row = index.toInt() + (index.toInt() < 0 ? whole.sizes[0] : 0);
  if (row < 0 || row >= whole.sizes[0]) return std::nullopt;
  return row * c10::multiply_integers(call.inputs[0].layout.sizes);
}

bool add_to(InTurn& copies, Deferred& call) {
  using enum Effect;
  const std::optional<Effect> effect = effect_of(call.traits);
  if (!effect) return false;
  const bool is_new = effect != kClears && effect != kCopies;
  const bool reads = effect == kClones || effect == kCopies || effect == kEmbeds;
  // A number on the host is not among the inputs.
  if (call.outputs.size() != (is_new ? 1 : 0) ||
      call.inputs.size() < (is_new ? 0U : 1U) + (reads ? 1U : 0U))
    return false;
  const Layout& layout = is_new ? call.outcome->answers[0].layout : call.inputs[0].layout;
  c10::Storage& to = is_new ? call.outputs[0] : call.inputs[0].storage;
  const auto [start, end] = layout.extent();
  if (!layout.is_row_major() || start == end || end - start > kMostBytes) return false;
  // PyTorch then fills what it allocates.
  if (effect == kAllocates && at::globalContext().deterministicAlgorithms()) return false;
  const Deferred::Input* from = reads ? &call.inputs.back() : nullptr;
  // A bool's bytes other than 0 and 1 would be changed by the operator.
  if (reads && (layout.dtype != from->layout.dtype || layout.dtype == at::kBool ||
                !from->layout.is_row_major() || to.device() != from->storage.device())) {
    return false;
  }
  const std::optional<std::int64_t> row = effect == kEmbeds ? start_of_row(call, layout) : 0;
  if (!row || (reads && effect != kEmbeds && layout.sizes != from->layout.sizes)) return false;

  if (is_new) to.set_data_ptr_noswap(to.allocator()->allocate(to.nbytes()));
  if (effect == kMakesZeros || effect == kClears || effect == kEmbeds)
    copies.add({bytes_of(to) + start, end - start, to.device()}, nullptr);
  if (!reads) return true;
  const auto [first, last] = from->layout.extent();
  copies.add({bytes_of(to) + start + (*row * layout.element_bytes()), last - first, to.device()},
             bytes_of(from->storage) + first);
  return true;
}

}  // namespace

std::size_t run_as_bytes(std::span<Deferred* const> calls) {
  InTurn copies;
  std::size_t count = 0;
  try {
    // Each call keeps its memory until all are launched, so there must not be many.
    while (count < std::min(calls.size(), gpu::kMostInTurn) && add_to(copies, *calls[count]))
      ++count;
  } catch (const std::exception&) {
    if (count == 0) throw;  // Or else that call is tried again, when it is the first.
  }
  copies.flush();
  return count;
}

}  // namespace launcher::pytorch
