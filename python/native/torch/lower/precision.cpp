#include "torch/lower/precision.hpp"

#include <ATen/ops/full.h>

#include <map>
#include <mutex>

namespace launcher::pytorch {
namespace {

// TF32 cannot tell 1 from 1 plus this.
constexpr double kNudge = 1.0 / 4096;
constexpr std::size_t kMostKnown = 4096;
// No kernel of ours takes a larger one.
constexpr std::int64_t kMostElements = 1 << 22;

// The greatest result, for weights of 1 and an image of one value.
double convolve(const Step& step, c10::Device device, double value) {
  const auto filled = [&](std::int32_t argument, double with) {
    const Layout& layout = step.view_at(argument)->layout;
    const auto [start, end] = layout.extent();
    const auto options = at::TensorOptions(device).dtype(at::kFloat);
    return at::full({(end - start) / layout.element_bytes()}, with, options)
        .as_strided(layout.sizes, layout.strides);
  };
  Stack stack = step.arguments;
  own_lists(stack);
  stack[0] = filled(0, value);
  stack[1] = filled(1, 1);
  stack[2] = c10::IValue();
  step.op->handle.callBoxed(stack);
  return stack[0].toTensor().max().item<double>();
}

}  // namespace

bool convolves_in_tf32(const Step& convolution, c10::Device device) {
  const Layout& input = convolution.view_at(0)->layout;
  if (!device.is_cuda() || input.dtype != at::kFloat || !allows_tf32_convolutions() ||
      std::max(input.count(), convolution.products[0].view.layout.count()) > kMostElements) {
    return false;
  }
  std::string key = kernel_settings();
  for (const Layout* layout : {&input, &convolution.view_at(1)->layout}) {
    key += c10::str(at::IntArrayRef(layout->sizes), at::IntArrayRef(layout->strides));
  }
  for (const c10::IValue& value : std::span(convolution.arguments).subspan(3))
    key += c10::str(value);

  static std::mutex mutex;
  static auto& known = *new std::map<std::string, bool>;  // Workers may outlive the statics.
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == kMostKnown) known.clear();
  double ratio = 1;
  with_kernels_only(convolution.state, [&] {
    ratio = convolve(convolution, device, 1 + kNudge) / convolve(convolution, device, 1);
  });
  return known[key] = ratio < 1 + (kNudge / 2);
}

}  // namespace launcher::pytorch
