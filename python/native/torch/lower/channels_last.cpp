#include "torch/lower/channels_last.hpp"

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>
#include <c10/util/strides.h>

#include <algorithm>

namespace launcher::pytorch {
namespace {

// No generated kernel takes a convolution past this.
constexpr std::int64_t kLeastMultiplications = std::int64_t{1} << 29U;
// A copy of ours costs about as much as this many of cuDNN's conversions.
constexpr std::int64_t kCostOfCopy = 2;

bool has_two_layouts(const Layout& layout) {
  return layout.sizes.size() == 4 && layout.sizes[1] > 1 && layout.sizes[2] * layout.sizes[3] > 1;
}

bool is_plain_convolution(const Step& step, const Regions& regions) {
  if (step.op->name != "convolution" || step.products.size() != 1) return false;
  const View& input = *step.view_at(0);
  const bool has_fast_kernel = input.layout.dtype != at::kFloat ||
                               regions[input.slot].device.is_cpu() || allows_tf32_convolutions();
  return has_fast_kernel && has_two_layouts(input.layout) && input.layout.sizes[1] % 8 == 0 &&
         !step.arguments[6].toBool() && step.arguments[8].toInt() == 1;
}

bool is_large_convolution(const Step& step, const Regions& regions) {
  if (!is_plain_convolution(step, regions)) return false;
  const Layout& weights = step.view_at(1)->layout;
  return step.products[0].view.layout.count() * (weights.count() / weights.sizes[0]) >
         kLeastMultiplications;
}

bool takes_either_layout(const Step& step) {
  const std::string& name = step.op->name;
  if (name == "native_batch_norm" || name == "cudnn_batch_norm") return !step.arguments[5].toBool();
  return (step.op->handle.hasTag(at::Tag::pointwise) && !step.op->is_random) || name == "cat" ||
         name == "max_pool2d_with_indices" || name == "avg_pool2d" ||
         name == "upsample_nearest2d" || name == "hardswish" || name == "hardswish_";
}

class Converter {
 public:
  explicit Converter(Regions& regions) : regions_(regions) {}

  void add(const Step& step) {
    if (!wants_twins(step) || !add_with_twins(step)) add_as_it_is(step);
  }

  void restore(std::size_t slot, std::int32_t origin) {
    const auto found = twins_.find(slot);
    if (found == twins_.end() || !std::exchange(found->second.is_newer, false)) return;
    copy(found->second.original, found->second.view, origin);
  }

  Steps steps;
  /// The bytes that cuDNN no longer converts, less what the copies cost.
  std::int64_t gain_bytes = 0;

 private:
  // An image with its channels innermost, in a slot of its own.
  struct Twin {
    View original;
    View view;
    // The original lacks its values.
    bool is_newer = false;
  };

  [[nodiscard]] bool is_image(const View& view) const {
    const Layout& layout = view.layout;
    const bool has_type =
        layout.dtype == at::kFloat || layout.dtype == at::kHalf || layout.dtype == at::kBFloat16;
    const auto twin = twins_.find(view.slot);
    return has_type && has_two_layouts(layout) && !layout.is_negated && layout.offset == 0 &&
           layout.strides == c10::contiguous_strides(layout.sizes) &&
           layout.count() * layout.element_bytes() == regions_[view.slot].size_bytes &&
           (twin == twins_.end() || twin->second.original.layout == layout);
  }

  [[nodiscard]] bool wants_twins(const Step& step) const {
    if (step.kind != StepKind::kDevice || step.may_fail || step.writes.size() != 1) return false;
    const View* output = step.products.empty() ? step.view_at(0) : &step.products[0].view;
    if (output == nullptr || output->slot != step.writes[0] || !is_image(*output) ||
        regions_[output->slot].is_external()) {
      return false;
    }
    bool has_twin = false;
    for (const auto& [position, view] : step.views) {
      const bool is_twin = twins_.contains(view.slot);
      const auto is_another_view = [&own = view](const Operand& other) {
        return other.view.slot == own.slot && other.view.layout != own.layout;
      };
      if (!at::isFloatingType(view.layout.dtype) ||
          std::ranges::any_of(step.views, is_another_view) ||
          regions_[view.slot].device != regions_[output->slot].device ||
          ((is_twin || has_two_layouts(view.layout)) && !is_image(view))) {
        return false;
      }
      has_twin |= is_twin && twins_.at(view.slot).is_newer;
    }
    return is_large_convolution(step, regions_) ||
           (has_twin && (is_plain_convolution(step, regions_) || takes_either_layout(step)));
  }

  Twin make_twin(const View& original) {
    Twin twin{original, {regions_.all.size(), original.layout}};
    const std::vector<std::int64_t> strides =
        c10::get_channels_last_strides_2d(original.layout.sizes);
    twin.view.layout.strides.assign(strides.begin(), strides.end());
    const std::int64_t size_bytes = regions_[original.slot].size_bytes;
    regions_.all.push_back({.device = regions_[original.slot].device,
                            .size_bytes = size_bytes,
                            .storage_bytes = static_cast<std::size_t>(size_bytes)});
    return twin;
  }

  bool add_with_twins(Step step) {
    const std::size_t written = step.writes[0];
    const bool convolves = step.op->name == "convolution";
    std::map<std::size_t, Twin> made;
    const auto replace = [&](View& view) {
      if (!has_two_layouts(view.layout)) return;
      if (!twins_.contains(view.slot) && !made.contains(view.slot))
        made[view.slot] = make_twin(view);
      view = (twins_.contains(view.slot) ? twins_ : made).at(view.slot).view;
    };
    step.reads.clear();
    for (Operand& operand : step.views) {
      replace(operand.view);
      insert(step.reads, operand.view.slot);
    }
    for (Product& product : step.products) replace(product.view);
    step.writes = {(step.products.empty() ? *step.view_at(0) : step.products[0].view).slot};
    step.operands = step.reads;
    insert(step.operands, step.writes[0]);
    if (!step.products.empty() && !try_out(step)) return false;

    for (const auto& [slot, twin] : made) {
      if (contains(step.reads, twin.view.slot)) copy(twin.view, twin.original, step.origin);
    }
    twins_.merge(made);
    twins_.at(written).is_newer = true;
    for (const std::size_t slot : step.operands)
      gain_bytes += convolves ? regions_[slot].size_bytes : 0;
    steps.push_back(std::move(step));
    return true;
  }

  void add_as_it_is(const Step& step) {
    for (const std::size_t slot : step.operands) restore(slot, step.origin);
    for (const std::size_t slot : step.writes) twins_.erase(slot);
    steps.push_back(step);
  }

  void copy(const View& target, const View& source, std::int32_t origin) {
    steps.emplace_back(copy_step(target, source)).origin = origin;
    gain_bytes -= kCostOfCopy * regions_[target.slot].size_bytes;
  }

  // Whether the operator gives its result the layout that is wanted. Finds what else it allocates.
  bool try_out(Step& step) {
    const Product& product = step.products[0];
    Region& region = regions_[product.view.slot];
    bool is_as_wanted = false;
    with_kernels_only(step.state, [&] {
      Stack arguments = step.arguments;
      own_lists(arguments);
      for (const auto& [position, view] : step.views) {
        const auto options = at::TensorOptions(region.device).dtype(at::kByte);
        const at::Tensor bytes = at::zeros({view.layout.extent().second}, options);
        put(arguments, position, make_tensor(bytes.storage(), view.layout));
      }
      const auto run = [&] {
        Stack stack = arguments;
        step.op->handle.callBoxed(stack);
        const at::Tensor& result = stack[0].toTensor();
        is_as_wanted = product.position == 0 && product.view.layout.describes(result);
        region.storage_address = result.storage().data();
      };
      // cuDNN's search takes memory that later calls do not.
      if (region.device.is_cpu() || at::globalContext().benchmarkCuDNN()) run();
      if (region.device.is_cpu()) return;
      step.scratch_bytes = 0;
      match_allocations(step, regions_, gpu::observe(region.device.index(), step.blas, false, run));
    });
    return is_as_wanted;
  }

  Regions& regions_;
  std::map<std::size_t, Twin> twins_;  // By the original's slot.
};

}  // namespace

void keep_channels_last(Steps& steps, Regions& regions, const Exchange& exchange) {
  const auto is_large = [&](const Step& step) { return is_large_convolution(step, regions); };
  const auto is_gradient = [](const Step& step) { return step.op->name == "convolution_backward"; };
  if (std::ranges::count_if(steps, is_large) < 2 || !exchange.saved.empty() ||
      std::ranges::any_of(steps, is_gradient) || at::globalContext().deterministicAlgorithms()) {
    return;
  }
  std::vector<std::size_t> wanted;
  wanted.reserve(exchange.results.size());
  for (const View& view : exchange.results) wanted.push_back(view.slot);
  drop_unused(steps, regions, wanted);
  if (steps.empty()) return;

  Converter converter(regions);
  try {
    for (const Step& step : steps) converter.add(step);
  } catch (const c10::Error&) {  // Such as for want of memory.
    return;
  }
  for (const std::size_t slot : wanted) converter.restore(slot, steps.back().origin);
  if (converter.gain_bytes > 0) steps = std::move(converter.steps);
}

}  // namespace launcher::pytorch
