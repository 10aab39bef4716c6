#include "torch/lower/passes.hpp"

#include <algorithm>
#include <ranges>

#include "torch/lower/formulas.hpp"

namespace launcher::pytorch {
namespace {

// Below this, the driver's own way of copying is as fast.
constexpr std::int64_t kMinStagedBytes = 1 << 16;

void remove(Slots& slots, std::size_t slot) {
  slots.erase(std::remove(slots.begin(), slots.end(), slot), slots.end());  // NOLINT(*-use-ranges)
}

void drop_products(Step& step, const std::vector<bool>& is_live, const Regions& regions) {
  // Even what a GPU operator makes on the host may move to the GPU during a capture.
  const bool on_gpu = std::ranges::any_of(
      step.operands, [&](std::size_t slot) { return regions[slot].device.is_cuda(); });
  std::erase_if(step.products, [&](const Product& product) {
    const std::size_t slot = product.view.slot;
    if (is_live[slot]) return false;
    if (on_gpu) step.scratch_bytes += aligned(regions[slot].size_bytes);
    remove(step.writes, slot);
    remove(step.operands, slot);
    return true;
  });
}

// Makes the step a plain copy of bytes between host and GPU, if it is one.
bool make_transfer(Step& step, const Regions& regions) {
  const bool is_new = step.op->name == "_to_copy" && !step.products.empty();
  if (!is_new && step.op->name != "copy_") return false;
  const View* target = is_new ? &step.products.front().view : step.view_at(0);
  const View* source = step.view_at(is_new ? 0 : 1);
  if (target == nullptr || source == nullptr) return false;
  const Layout& from = source->layout;
  const Layout& to = target->layout;
  const auto [start, end] = from.extent();
  if (from.dtype != to.dtype || from.sizes != to.sizes || from.strides != to.strides ||
      from.is_conjugated != to.is_conjugated || from.is_negated != to.is_negated ||
      overlaps_itself(from) || end - start != from.count() * from.element_bytes() ||
      end - start < kMinStagedBytes) {
    return false;
  }
  Step transfer = copy_step(*target, *source);
  transfer.kind = regions[target->slot].device.is_cuda() ? StepKind::kUpload : StepKind::kDownload;
  transfer.reads = step.reads;
  transfer.origin = step.origin;
  step = std::move(transfer);
  return true;
}

void place(Step& step, const Regions& regions) {
  const auto is_on_host = [&](std::size_t slot) { return regions[slot].device.is_cpu(); };
  if (std::ranges::all_of(step.operands, is_on_host)) {
    step.kind = StepKind::kHost;
  } else if (std::ranges::any_of(step.operands, is_on_host) && !make_transfer(step, regions)) {
    step.kind = StepKind::kMixed;
  }
}

// Narrower than the slot only where no edge depends on it, as a measure of traffic.
Extent extent_read(const Step& step, std::size_t slot, const Region& region) {
  const Extent whole{slot, 0, region.size_bytes};
  if (!region.is_external() || region.is_written) return whole;
  std::int64_t start = region.size_bytes;
  std::int64_t end = 0;
  for (const auto& [position, view] : step.views) {
    if (view.slot != slot) continue;
    if (view.layout.count() == 0) return whole;
    start = std::min(start, view.layout.extent().first);
    end = std::max(end, view.layout.extent().second);
  }
  start -= start % kAlignmentThatMatters;
  return end > start ? Extent{slot, start, end - start} : whole;
}

}  // namespace

void insert(Slots& slots, std::size_t slot) {
  auto* const place = std::ranges::lower_bound(slots, slot);
  if (place == slots.end() || *place != slot) slots.insert(place, slot);
}

Step copy_step(const View& target, const View& source) {
  static const Traits& copy = traits_of("aten::copy_", "");
  Step step{.op = &copy,
            .arguments = {at::Tensor(), at::Tensor(), false},
            .views = {{{0}, target}, {{1}, source}},
            .operands = {target.slot},
            .reads = {source.slot},
            .writes = {target.slot}};
  insert(step.operands, source.slot);
  return step;
}

// An address may be used, freed and used again: the last use is the result's.
void match_allocations(Step& step, const Regions& regions, const gpu::Observation& seen) {
  const auto& made = seen.allocations;
  std::vector<bool> is_product(made.size());
  for (Product& product : step.products) {
    const Region& region = regions[product.view.slot];
    const std::pair wanted(reinterpret_cast<std::uintptr_t>(region.storage_address),
                           region.storage_bytes);
    const auto last = std::ranges::find(made | std::views::reverse, wanted).base();
    product.ordinal =
        static_cast<int>(std::count_if(
            made.begin(), last, [&](const auto& other) { return other.second == wanted.second; })) -
        1;
    if (last != made.begin()) is_product[last - made.begin() - 1] = true;
  }
  for (std::size_t i = 0; i < made.size(); ++i) {
    if (!is_product[i]) step.scratch_bytes += aligned(static_cast<std::int64_t>(made[i].second));
  }
}

Step split_bias(Step& convolution) {
  static const Traits& add = traits_of("aten::add_", "Tensor");
  const View& output = convolution.products.front().view;
  View bias = *convolution.view_at(2);
  bias.layout.sizes.resize(output.layout.sizes.size() - 1, 1);
  bias.layout.strides.resize(output.layout.sizes.size() - 1, 1);
  convolution.arguments[2] = c10::IValue();
  convolution.views.pop_back();
  if (std::ranges::none_of(convolution.views,
                           [&](const Operand& other) { return other.view.slot == bias.slot; })) {
    remove(convolution.reads, bias.slot);
  }
  Step addition{.op = &add,
                .arguments = {at::Tensor(), at::Tensor(), 1},
                .views = {{{0}, output}, {{1}, bias}},
                .operands = {output.slot},
                .writes = {output.slot},
                .origin = convolution.origin};
  insert(addition.operands, bias.slot);
  addition.reads = addition.operands;
  return addition;
}

void keep_seeds_on_gpu(Step& attention, Regions& regions) {
  const c10::Device gpu = regions[attention.views.front().view.slot].device;
  int ordinal = 0;
  for (Product& product : attention.products) {
    Region& region = regions[product.view.slot];
    if (region.device == gpu) continue;
    region.device = gpu;
    product.ordinal = ordinal++;
    attention.scratch_bytes += aligned(region.size_bytes);
  }
}

void drop_unused(Steps& steps, const Regions& regions, std::span<const std::size_t> wanted) {
  std::vector<bool> is_live(regions.all.size());
  for (std::size_t slot = 0; slot < is_live.size(); ++slot) {
    is_live[slot] = regions[slot].is_external();
  }
  for (const std::size_t slot : wanted) is_live[slot] = true;
  for (Step& step : steps | std::views::reverse) {
    if (!step.writes.empty() && !step.draws_on_host && !step.may_fail &&
        std::ranges::none_of(step.writes, [&](std::size_t slot) { return is_live[slot]; })) {
      step.op = nullptr;
      continue;
    }
    drop_products(step, is_live, regions);
    for (const std::size_t slot : step.reads) is_live[slot] = true;
    for (const std::size_t slot : step.writes) is_live[slot] = true;
  }
  std::erase_if(steps, [](const Step& step) { return step.op == nullptr; });
}

Steps without_gradients(const Steps& steps, std::vector<std::optional<bool>>& is_given) {
  static const Traits& zero = traits_of("aten::zero_", "");
  Steps rewritten;
  for (const Step& step : steps) {
    std::optional<bool> has_gradient;
    for (const std::size_t slot : step.reads) has_gradient = std::max(has_gradient, is_given[slot]);
    for (const std::size_t slot : step.writes)
      is_given[slot] = std::max(has_gradient, is_given[slot]);
    std::vector<View> targets;
    targets.reserve(step.products.size());
    for (const Product& product : step.products) targets.push_back(product.view);
    if (targets.empty() && step.view_at(0) != nullptr) targets.push_back(*step.view_at(0));
    if (has_gradient != false ||
        !std::ranges::is_permutation(targets, step.writes, {}, &View::slot)) {
      rewritten.push_back(step);
      continue;
    }
    for (const View& target : targets) {
      rewritten.push_back(
          {.op = &zero,
           .arguments = {at::Tensor()},
           .views = {{{0}, target}},
           .operands = {target.slot},
           .reads = contains(step.reads, target.slot) ? Slots{target.slot} : Slots(),
           .writes = {target.slot},
           .origin = step.origin});
    }
  }
  return rewritten;
}

void declare(Step& step, const Regions& regions, bool on_gpu) {
  if (on_gpu) {
    place(step, regions);
  } else {
    step.kind = StepKind::kDevice;
  }
  for (const std::size_t slot : step.reads) {
    step.extents.push_back(extent_read(step, slot, regions[slot]));
  }
  if (step.kind == StepKind::kDevice) step.formula = formula_of(step, on_gpu);
}

bool is_harmless(const Step& step) {
  const std::string& name = step.op->name;
  const bool may_index = !step.op->takes_any_integer && (name.find("pool") == std::string::npos ||
                                                         name.find("unpool") != std::string::npos);
  const auto is_index = [](const Operand& operand) {
    return operand.view.layout.dtype == at::kInt || operand.view.layout.dtype == at::kLong;
  };
  return step.kind == StepKind::kDevice && !step.draws_on_host && !step.random_offset &&
         !step.op->checks_values && !(may_index && std::ranges::any_of(step.views, is_index));
}

}  // namespace launcher::pytorch
