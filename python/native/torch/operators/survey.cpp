#include "torch/operators/survey.hpp"

#include <cmath>

#include "torch/compat/settings.hpp"

namespace launcher::pytorch {
namespace {

// Kernels refuse a number that their type cannot hold, and some refuse zero or a negative one.
std::uint64_t class_of(double number) {
  const double size = std::abs(number);
  if (size == 0 || size == 1 || !(size <= 32767)) return std::bit_cast<std::uint64_t>(number);
  return (number < 0 ? 1U : 2U) + (size > 127 ? 2U : 0U) + (size > 255 ? 2U : 0U);
}

}  // namespace

void mix_constant(Key& key, const Formal& formal, const c10::IValue& value) {
  if (formal.is_idle) return;
  if (value.isInt()) {
    const std::int64_t number = value.toInt();
    const bool is_free = formal.is_free_number && number > -32768 && number < 32768;
    key.mix(is_free ? ~class_of(static_cast<double>(number)) : static_cast<std::uint64_t>(number));
    key.mix(std::int64_t{is_free ? 1 : 2});
  } else if (value.isDouble()) {
    const double number = value.toDouble();
    key.mix(formal.is_free_number ? class_of(number) : std::bit_cast<std::uint64_t>(number));
    key.mix(std::int64_t{3});
  } else if (value.isBool()) {
    key.mix(std::int64_t{value.toBool() ? 4 : 5});
  } else if (value.isNone() || value.isTensor()) {
    key.mix(std::int64_t{value.isTensor() && value.toTensor().defined() ? 6 : 7});
  } else if (value.isList()) {
    const c10::ArrayRef<c10::IValue> items = value.toListRef();
    for (const c10::IValue& item : items) mix_constant(key, formal, item);
    key.mix(items.size());
  } else if (value.isGenerator()) {
    key.mix(std::int64_t{static_cast<int>(value.toGenerator().device().type())});
  } else if (value.isComplexDouble()) {
    key.mix(std::bit_cast<std::uint64_t>(value.toComplexDouble().real()));
    key.mix(std::bit_cast<std::uint64_t>(value.toComplexDouble().imag()));
  } else {
    key.mix(c10::IValue::hash(value));
  }
}

Survey::Survey(const Traits& traits, std::span<const c10::IValue> arguments, const Key& settings)
    : key(settings), may_fail(traits.checks_values) {
  const auto note_device = [&](c10::Device device) {
    if (device.is_cpu()) return;
    is_odd |= !device.is_cuda() || (gpu >= 0 && device.has_index() && *gpu != device.index());
    gpu = std::max(gpu.value_or(-1), device.index());
  };
  key.mix(&traits);
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position position) {
    is_odd |= !is_plain(tensor);
    if (is_odd) return;
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const c10::Device device = impl.device();
    const at::ScalarType dtype = tensor.scalar_type();
    note_device(device);
    uses_host_memory |=
        device.is_cpu() && (impl.dim() != 0 || traits.formals[position.value].is_written);
    may_fail |= c10::isIntegralType(dtype, false) && !traits.takes_any_integer &&
                (!impl.is_wrapped_number() || !arguments.front().isTensor() ||
                 !arguments.front().toTensor().is_floating_point());
    key.mix((impl.dim() << 26U) | (impl.is_conj() ? 1 << 25 : 0) | (impl.is_neg() ? 1 << 24 : 0) |
            (static_cast<std::int64_t>(dtype) << 16U) | ((device.index() + 1) << 1U) |
            (impl.is_wrapped_number() ? 1 : 0));
    for (const std::int64_t size : impl.sizes()) key.mix(size);
    for (const std::int64_t stride : impl.strides()) key.mix(stride);
  });
  for (std::size_t i = 0; i < arguments.size() && !is_odd; ++i) {
    const c10::IValue& value = arguments[i];
    if (value.isDevice()) {
      note_device(value.toDevice());
      uses_host_memory |= value.toDevice().is_cpu();
    }
    is_odd |= value.isStorage() || value.isStream() || value.isSymInt() || value.isSymFloat();
    if (!is_odd) mix_constant(key, traits.formals[i], value);
  }
}

}  // namespace launcher::pytorch
