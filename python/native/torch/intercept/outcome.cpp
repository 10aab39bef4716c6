#include "torch/intercept/outcome.hpp"

#include <algorithm>

#include "torch/compat/settings.hpp"
#include "torch/operators/kernel_watch.hpp"

namespace launcher::pytorch {
namespace {

// Putting off such an operator gains nothing, and a `try` around it should see it fail.
constexpr std::size_t kLargeBytes = std::size_t{64} << 20U;

struct Given {
  at::Tensor tensor;
  Position position;
  /// Set if the operator writes it.
  std::optional<Layout> layout;
  const void* address = nullptr;
  std::uint32_t version = 0;
};

class Observation {
 public:
  Observation(const Traits& traits, Values arguments, bool is_on_gpu)
      : traits_(traits), is_on_gpu_(is_on_gpu) {
    for_each_tensor(arguments, [&](const at::Tensor& tensor, Position position) {
      given_.push_back({tensor, position});
      if (!traits.formals[position.value].is_written) return;
      given_.back().layout = Layout::of(tensor);
      given_.back().address = tensor.storage().data();
      given_.back().version = version_of(tensor);
      // Whether the kernel would advance another tensor's version cannot be seen from this one.
      hides_versions_ |= tensor.is_inference() && position.item >= 0;
    });
  }

  Outcome conclude(Values results) && {
    for (const c10::IValue& result : results) {
      const bool is_list = result.isTensorList();
      outcome_.lengths.push_back(is_list ? static_cast<std::int32_t>(result.toListRef().size())
                                         : -1);
      for (const c10::IValue& item : is_list ? result.toListRef() : c10::ArrayRef(result)) {
        outcome_.answers.push_back(describe(item));
      }
    }
    for (const Given& given : given_) {
      if (!given.layout) continue;
      outcome_.can_wait &=
          given.layout->describes(given.tensor) && given.address == given.tensor.storage().data();
      if (hides_versions_ || version_of(given.tensor) != given.version) {
        outcome_.bumped.push_back(given.position);
      }
    }
    outcome_.weigh();
    return std::move(outcome_);
  }

 private:
  Answer describe(const c10::IValue& value) {
    if (!value.isTensor() || !value.toTensor().defined()) {
      outcome_.can_wait &= value.isTensor() || value.isNone() || traits_.is_attention;
      return {.constant = value};
    }
    const at::Tensor& tensor = value.toTensor();
    for (const Given& given : given_) {
      if (given.layout && given.position.item < 0 && given.tensor.is_same(tensor)) {
        return {.argument = given.position.value};
      }
    }
    if (!is_own(tensor)) {
      outcome_.can_wait = false;
      return {};
    }
    outcome_.can_be_captured &= tensor.is_cpu() != is_on_gpu_;
    const c10::Storage& storage = tensor.storage();
    return {Layout::of(tensor), storage.nbytes(), tensor.device(), storage.allocator()};
  }

  [[nodiscard]] bool is_own(const at::Tensor& tensor) const {
    if (!is_plain(tensor) || tensor.requires_grad() || !tensor.storage().resizable()) return false;
    // Composite operators read sizes and indices straight from the memory of CPU tensors.
    const bool may_be_read_directly =
        tensor.is_cpu() &&
        (is_on_gpu_ ? !traits_.is_attention : c10::isIntegralType(tensor.scalar_type(), false));
    const std::size_t owners = tensor.is_view() ? 2 : 1;
    return !may_be_read_directly && tensor.use_count() == 1 &&
           tensor.storage().use_count() == owners;
  }

  const Traits& traits_;
  bool is_on_gpu_;
  bool hides_versions_ = false;
  c10::SmallVector<Given, 4> given_;
  Outcome outcome_;
};

}  // namespace

Outcome Outcome::observe(const Traits& traits, Stack& stack, bool is_on_gpu,
                         c10::function_ref<void()> kernel) {
  Observation observation(traits, top_of(stack, traits.formals.size()), is_on_gpu);
  const KernelWatch watch(is_on_gpu);
  kernel();
  Outcome outcome = std::move(observation).conclude(top_of(stack, traits.return_count));
  outcome.can_wait &= !watch.needs_host();
  outcome.can_be_captured &= !watch.stages_on_host() && !traits.resists_capture;
  return outcome;
}

void Outcome::weigh() {
  can_wait &= std::ranges::all_of(
      answers, [](const Answer& answer) { return answer.size_bytes < kLargeBytes; });
}

}  // namespace launcher::pytorch
