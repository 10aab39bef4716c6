#include <ATen/Context.h>
#include <c10/util/strides.h>

#include <algorithm>

#include "torch/lower/alternatives.hpp"

namespace launcher::pytorch {
namespace {

// No generated kernel takes a convolution past this.
constexpr std::int64_t kLeastMultiplications = std::int64_t{1} << 29U;
// A copy of ours costs about as much as this many of cuDNN's conversions.
constexpr std::int64_t kCostOfCopy = 2;

bool has_two_layouts(const Layout& layout) {
  return layout.sizes.size() == 4 && layout.sizes[1] > 1 && layout.sizes[2] * layout.sizes[3] > 1;
}

// The multiplications of a convolution, or of its gradients, that tensor cores can do. Else 0.
std::int64_t multiplications_of(const Step& step, const Regions& regions) {
  const int shift = step.op->name == "convolution_backward" ? 1 : 0;
  if ((shift == 0 && step.op->name != "convolution") || step.products.empty()) return 0;
  const View& input = *step.view_at(shift);
  const bool has_fast_kernel = input.layout.dtype != at::kFloat ||
                               regions[input.slot].device.is_cpu() || allows_tf32_convolutions();
  if (!has_fast_kernel || !has_two_layouts(input.layout) || input.layout.sizes[1] % 8 != 0 ||
      step.arguments[6 + shift].toBool() || step.arguments[8 + shift].toInt() != 1) {
    return 0;
  }
  const Layout& weights = step.view_at(1 + shift)->layout;
  const View& output = shift == 0 ? step.products[0].view : *step.view_at(0);
  return output.layout.count() * (weights.count() / weights.sizes[0]);
}

bool is_batch_norm(const Step& step) {
  return step.op->name == "native_batch_norm" || step.op->name == "cudnn_batch_norm";
}

bool is_of_training(const Step& step) {
  return is_batch_norm(step) ? step.arguments[5].toBool() : step.op->name.ends_with("_backward");
}

bool takes_either_layout(const Step& step) {
  std::string_view name = step.op->name;
  if (name.ends_with("_backward")) name.remove_suffix(std::string_view("_backward").size());
  return (step.op->handle.hasTag(at::Tag::pointwise) && !step.op->is_random) || name == "cat" ||
         name == "native_batch_norm" || name == "cudnn_batch_norm" ||
         name == "max_pool2d_with_indices" || name == "avg_pool2d" ||
         name == "upsample_nearest2d" || name == "hardswish" || name == "hardswish_";
}

// With the channels last, cuDNN takes a batch's statistics in a way that may overflow. PyTorch's
// own kernels keep the same ones.
void avoid_cudnn_statistics(Step& step) {
  if (step.op->name == "cudnn_batch_norm" && is_of_training(step)) {
    step.op = &traits_of("aten::native_batch_norm", "");
    std::erase_if(step.products, [](const Product& product) { return product.position == 3; });
  } else if (step.op->name == "cudnn_batch_norm_backward") {
    step.op = &traits_of("aten::native_batch_norm_backward", "");
    std::erase_if(step.views, [](const Operand& operand) { return operand.position.value == 8; });
    for (Operand& operand : step.views) {
      if (operand.position.value < 2) operand.position.value ^= 1;
    }
    step.arguments[8] = std::exchange(step.arguments[7], true);
    step.arguments.emplace_back(c10::List<bool>{true, true, true});
  }
}

class Converter {
 public:
  Converter(Steps& steps, Regions& regions)
      : steps_(steps), regions_(regions), offers_(steps.size()) {}

  void offer(std::span<const std::size_t> wanted) && {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      if (wants_twins(steps_[i]) && add_with_twins(i)) continue;
      for (const std::size_t slot : steps_[i].operands) restore(slot);
      for (const std::size_t slot : steps_[i].writes) twins_.erase(slot);
    }
    for (const std::size_t slot : wanted) restore(slot);
    for (std::size_t i = 0; i < steps_.size() && gain_bytes_ > 0; ++i) {
      if (offers_[i].empty()) continue;
      steps_[i].instead = std::move(offers_[i]);
      steps_[i].alternative = Alternative::kOtherLayout;
    }
  }

 private:
  // An image with its channels innermost, in a slot of its own.
  struct Twin {
    View original;
    View view;
    // The step that has written it, while the original lacks those values.
    std::optional<std::size_t> writer;
  };

  [[nodiscard]] bool is_image(const View& view) const {
    const Layout& layout = view.layout;
    const auto twin = twins_.find(view.slot);
    return has_two_layouts(layout) && layout.dtype != at::kDouble && !layout.is_negated &&
           layout.offset == 0 && layout.strides == c10::contiguous_strides(layout.sizes) &&
           layout.count() * layout.element_bytes() == regions_[view.slot].size_bytes &&
           (twin == twins_.end() || twin->second.original.layout == layout);
  }

  [[nodiscard]] bool suits(const Step& step, const View& view) const {
    const auto is_another_view = [&](const Operand& other) {
      return other.view.slot == view.slot && other.view.layout != view.layout;
    };
    // The empty one is cuDNN's reserve for a batch norm's backward pass.
    const bool has_type = at::isFloatingType(view.layout.dtype) || view.layout.count() == 0 ||
                          step.op->name.starts_with("max_pool");
    if (!has_type || std::ranges::any_of(step.views, is_another_view) ||
        regions_[view.slot].device != regions_[step.writes[0]].device) {
      return false;
    }
    if (!twins_.contains(view.slot) && !has_two_layouts(view.layout)) return true;
    return is_image(view) &&
           !(contains(step.writes, view.slot) && regions_[view.slot].is_external());
  }

  [[nodiscard]] bool wants_twins(const Step& step) const {
    if (step.kind != StepKind::kDevice || step.may_fail || step.writes.empty() ||
        !step.instead.empty()) {
      return false;
    }
    // On the CPU, PyTorch's batch statistics lose digits with the channels last.
    if (regions_[step.writes[0]].device.is_cpu() && is_of_training(step) &&
        step.op->name.find("batch_norm") != std::string::npos) {
      return false;
    }
    bool has_twin = false;
    for (const auto& [position, view] : step.views) {
      if (!suits(step, view)) return false;
      has_twin |= twins_.contains(view.slot) && twins_.at(view.slot).writer;
    }
    const std::int64_t multiplications = multiplications_of(step, regions_);
    return std::ranges::all_of(step.products,
                               [&](const Product& product) { return suits(step, product.view); }) &&
           (multiplications > kLeastMultiplications ||
            (has_twin && (multiplications != 0 || takes_either_layout(step))));
  }

  Twin make_twin(const View& original) {
    Layout layout = original.layout;
    const std::vector<std::int64_t> strides = c10::get_channels_last_strides_2d(layout.sizes);
    layout.strides.assign(strides.begin(), strides.end());
    return {original, add_temporary(regions_, regions_[original.slot].device, std::move(layout))};
  }

  bool add_with_twins(std::size_t index) {
    const Step& original = steps_[index];
    Step step = original;
    avoid_cudnn_statistics(step);
    std::map<std::size_t, Twin> made;
    const auto replace = [&](View& view) {
      if (!has_two_layouts(view.layout)) return;
      if (!twins_.contains(view.slot) && !made.contains(view.slot))
        made[view.slot] = make_twin(view);
      const View& twin = (twins_.contains(view.slot) ? twins_ : made).at(view.slot).view;
      std::ranges::replace(step.writes, view.slot, twin.slot);
      view = twin;
    };
    for (Operand& operand : step.views) replace(operand.view);
    for (Product& product : step.products) replace(product.view);
    std::ranges::sort(step.writes);
    list_slots(step);
    if (!step.products.empty() && !try_out(step, regions_)) return false;

    for (const auto& [slot, twin] : made) {
      if (contains(step.reads, twin.view.slot)) copy(twin.view, twin.original, index);
    }
    twins_.merge(made);
    for (const std::size_t slot : original.writes) {
      if (twins_.contains(slot)) twins_.at(slot).writer = index;
    }
    if (multiplications_of(original, regions_) != 0) {
      for (const std::size_t slot : step.operands) gain_bytes_ += regions_[slot].size_bytes;
    }
    offers_[index].push_back(std::move(step));
    return true;
  }

  void restore(std::size_t slot) {
    const auto found = twins_.find(slot);
    if (found == twins_.end()) return;
    if (const auto writer = std::exchange(found->second.writer, std::nullopt))
      copy(found->second.original, found->second.view, *writer);
  }

  void copy(const View& target, const View& source, std::size_t index) {
    offers_[index].push_back(copy_step(target, source));
    gain_bytes_ -= kCostOfCopy * regions_[target.slot].size_bytes;
  }

  Steps& steps_;
  Regions& regions_;
  std::vector<Steps> offers_;          // By step.
  std::map<std::size_t, Twin> twins_;  // By the original's slot.
  // The bytes that cuDNN no longer converts, less what the copies cost.
  std::int64_t gain_bytes_ = 0;
};

}  // namespace

void offer_channels_last(Steps& steps, Regions& regions, std::span<const std::size_t> wanted,
                         bool in_training) {
  const auto is_large = [&](const Step& step) {
    return multiplications_of(step, regions) > kLeastMultiplications;
  };
  if (std::ranges::count_if(steps, is_large) < 2) return;
  if (!in_training && std::ranges::any_of(steps, is_of_training)) return;
  Converter(steps, regions).offer(wanted);
}

}  // namespace launcher::pytorch
