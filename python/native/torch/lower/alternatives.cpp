#include "torch/lower/alternatives.hpp"

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>

namespace launcher::pytorch {
namespace {

// The stride along an extent of 1 is the operator's to choose.
bool adopt_strides(Layout& layout, const at::Tensor& tensor) {
  if (tensor.sizes() != at::IntArrayRef(layout.sizes)) return false;
  for (std::size_t d = 0; d < layout.sizes.size(); ++d) {
    if (layout.sizes[d] == 1) layout.strides[d] = tensor.strides()[d];
  }
  return layout.describes(tensor);
}

}  // namespace

void offer_alternatives(Steps& steps, Regions& regions, const Exchange& exchange,
                        bool is_measured) {
  if (at::globalContext().deterministicAlgorithms()) return;
  const std::vector<std::size_t> wanted = exchange.wanted_slots();
  drop_unused(steps, regions, wanted);
  try {
    if (is_measured) spell_out_rows(steps, regions);
    offer_channels_last(steps, regions, wanted, is_measured);
  } catch (const c10::Error&) {  // Such as for want of memory.
    for (Step& step : steps) step.instead.clear();
  }
}

bool try_out(Step& step, Regions& regions) {
  const c10::Device device = regions[step.views.front().view.slot].device;
  bool is_as_wanted = false;
  with_kernels_only(step.state, [&] {
    Stack arguments = step.arguments;
    own_lists(arguments);
    for (const auto& [position, view] : step.views) {
      const auto options = at::TensorOptions(device).dtype(at::kByte);
      const at::Tensor bytes = at::zeros({view.layout.extent().second}, options);
      put(arguments, position, make_tensor(bytes.storage(), view.layout));
    }
    const auto run = [&] {
      Stack stack = arguments;
      step.op->handle.callBoxed(stack);
      Tensors results;
      for_each_tensor(stack,
                      [&](const at::Tensor& tensor, Position) { results.push_back(tensor); });
      is_as_wanted = std::ranges::all_of(step.products, [&](Product& product) {
        if (product.position >= results.size()) return false;
        regions[product.view.slot].storage_address = results[product.position].storage().data();
        return adopt_strides(product.view.layout, results[product.position]);
      });
    };
    // cuDNN's search takes memory that later calls do not.
    if (device.is_cpu() || at::globalContext().benchmarkCuDNN()) run();
    if (device.is_cpu()) return;
    step.scratch_bytes = 0;
    match_allocations(step, regions, gpu::observe(device.index(), step.blas, false, run));
  });
  return is_as_wanted;
}

void list_slots(Step& step) {
  step.reads.clear();
  step.operands = step.writes;
  for (const Operand& operand : step.views) {
    insert(step.reads, operand.view.slot);
    insert(step.operands, operand.view.slot);
  }
}

View add_temporary(Regions& regions, c10::Device device, Layout layout) {
  const std::int64_t size_bytes = layout.extent().second;
  regions.all.push_back({.device = device,
                         .size_bytes = size_bytes,
                         .storage_bytes = static_cast<std::size_t>(size_bytes)});
  return {regions.all.size() - 1, std::move(layout)};
}

}  // namespace launcher::pytorch
