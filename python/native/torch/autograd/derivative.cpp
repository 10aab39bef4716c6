#include "torch/autograd/derivative.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/ScopeExit.h>

#include "torch/lower/alternatives.hpp"

namespace launcher::pytorch {
namespace {

at::Tensor host_generator_state() {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  return generator.get_state();
}

void set_host_generator_state(const at::Tensor& state) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(state);
}

// Calls `visit(storage, device, offset)` for each rewritten storage, and gives the bytes in all.
template <typename Visit>
std::array<std::int64_t, 2> lay_out(const Derivative& derivative, const Visit& visit) {
  std::array<std::int64_t, 2> totals{};
  for (const c10::Storage& storage : derivative.rewritten) {
    const std::size_t side = storage.device().is_cpu() ? 0 : 1;
    visit(storage, side, totals[side]);
    totals[side] += aligned(static_cast<std::int64_t>(storage.nbytes()));
  }
  return totals;
}

Place place_of(const c10::Storage& like, std::byte* address) {
  return {address, static_cast<std::int64_t>(like.nbytes()), like.device()};
}

}  // namespace

const Derivative::Variant* Derivative::variant(const std::vector<bool>& is_given) {
  constexpr std::size_t kMostVariants = 8;
  const std::scoped_lock lock(mutex_);
  if (const auto found = variants_.find(is_given); found != variants_.end()) return &found->second;
  if (variants_.size() == kMostVariants) return nullptr;
  std::vector<std::optional<bool>> has_gradient(regions.all.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) has_gradient[seeds[i]] = is_given[i];
  Steps wanted = without_gradients(steps, has_gradient);
  Variant made;
  Exchange own = exchange;
  own.results.clear();
  for (const View& result : exchange.results) {
    made.reaches.push_back(has_gradient[result.slot] != false);
    if (made.reaches.back()) own.results.push_back(result);
  }
  // The usual variant is made with the recording, and the others in the middle of a pass.
  if (variants_.empty() && options.may_fuse(regions))
    offer_alternatives(wanted, regions, own, options.fuses_after == 0);
  Placement placed = place(regions, std::move(wanted), own);
  if (placed.device != device) throw Refusal("has its backward pass on another device");
  made.program = load_program(std::move(placed), options);
  return &variants_.emplace(is_given, std::move(made)).first->second;
}

Origin::Origin(const Derivative& derivative) {
  if (derivative.draws_on_host) host_generator = host_generator_state();
  const auto totals = lay_out(derivative, [](auto&&...) {});
  Copies copies;
  lay_out(derivative, [&](const c10::Storage& storage, std::size_t side, std::int64_t offset) {
    c10::Storage& kept = earlier_bytes[side];
    if (!kept) kept = allocate_storage(totals[side], storage.device());
    copies.add(place_of(storage, bytes_of(kept) + offset), storage.data());
  });
  copies.flush();
}

Tensors run_again(const Derivative& derivative, const Origin& origin, Tensors externals,
                  c10::function_ref<void(std::size_t, at::Tensor&)> prepare,
                  c10::function_ref<void(std::size_t, at::Tensor&)> on_result) {
  Copies copies;
  lay_out(derivative, [&](const c10::Storage& storage, std::size_t side, std::int64_t offset) {
    const c10::Storage own =
        allocate_storage(static_cast<std::int64_t>(storage.nbytes()), storage.device());
    copies.add(place_of(storage, bytes_of(own)), bytes_of(origin.earlier_bytes[side]) + offset);
    for (at::Tensor& external : externals) {
      if (external.storage().is_alias_of(storage))
        external = make_tensor(own, Layout::of(external));
    }
  });
  copies.flush();
  for (std::size_t i = 0; i < externals.size(); ++i) prepare(i, externals[i]);

  const c10::DeviceIndex device = derivative.device.index();
  const at::Tensor host = derivative.draws_on_host ? host_generator_state() : at::Tensor();
  if (host.defined()) set_host_generator_state(origin.host_generator);
  const auto draws =
      derivative.draws_on_gpu ? gpu::exchange_draws(device, origin.draws) : gpu::Draws();
  const auto restore = c10::make_scope_exit([&] {
    if (host.defined()) set_host_generator_state(host);
    if (derivative.draws_on_gpu) gpu::exchange_draws(device, draws);
  });
  return derivative.log.run_again(externals, on_result);
}

}  // namespace launcher::pytorch
