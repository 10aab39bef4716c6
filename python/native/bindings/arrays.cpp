#include "bindings/arrays.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "launcher/error.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

constexpr std::array kTypes{
    std::pair(DType::kFloat32, Code::Float), std::pair(DType::kFloat64, Code::Float),
    std::pair(DType::kFloat16, Code::Float), std::pair(DType::kBFloat16, Code::Bfloat),
    std::pair(DType::kInt32, Code::Int),     std::pair(DType::kInt64, Code::Int),
    std::pair(DType::kUInt8, Code::UInt),    std::pair(DType::kBool, Code::Bool),
    std::pair(DType::kInt8, Code::Int),      std::pair(DType::kInt16, Code::Int),
    std::pair(DType::kUInt16, Code::UInt),   std::pair(DType::kUInt32, Code::UInt)};

nb::dlpack::dtype dlpack_type(const std::pair<DType, Code>& type) {
  return {static_cast<std::uint8_t>(type.second),
          static_cast<std::uint8_t>(size_of(type.first) * 8), 1};
}

template <typename Imported>
bool try_import(nb::handle object, Imported& array) {
  if (!nb::try_cast(object, array) || !array.is_valid()) return false;
  // PyTorch may negate by a flag on the tensor, which its DLPack export drops.
  if (nb::hasattr(object, "is_neg") && object.attr("is_neg")().is(nb::handle(Py_True))) {
    throw Error(ErrorCode::kInvalidArgument,
                "this tensor is a negated view, which DLPack cannot say; use resolve_neg()");
  }
  return true;
}

}  // namespace

AnyArray import_array(nb::handle object) {
  if (AnyArray array; try_import(object, array)) return array;
  throw Error(ErrorCode::kInvalidArgument,
              std::string("this ") + nb::inst_name(object).c_str() +
                  " is not an array that can cross through DLPack, which takes dense numbers in "
                  "the machine's byte order");
}

WritableArray import_writable(nb::handle object) {
  if (WritableArray array; try_import(object, array)) return array;
  import_array(object);
  throw Error(ErrorCode::kInvalidArgument,
              "this array is read-only, and one that is used in place must be writable");
}

bool is_on_host(const AnyArray& array) {
  return array.device_type() == nb::device::cpu::value ||
         array.device_type() == nb::device::cuda_host::value;
}

TensorType type_of(const AnyArray& array) {
  const auto* type = std::ranges::find(kTypes, array.dtype(), dlpack_type);
  if (type == kTypes.end()) {
    throw Error(ErrorCode::kInvalidArgument,
                "an array's type must be float32, float64, float16, bfloat16, bool, or an integer "
                "type other than uint64");
  }
  Shape shape(array.ndim());
  std::int64_t dense_stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    shape[axis] = static_cast<std::int64_t>(array.shape(axis));
    if (shape[axis] > 1 && array.size() != 0 && array.stride(axis) != dense_stride) {
      throw Error(ErrorCode::kInvalidArgument, "an array must be contiguous, in row-major order");
    }
    dense_stride *= shape[axis];
  }
  return {std::move(shape), type->first};
}

Array borrow(const AnyArray& array) {
  if (!is_on_host(array)) {
    throw Error(ErrorCode::kInvalidArgument,
                "an input must be in host memory; Graph.wrap() uses a GPU's array in place");
  }
  return {type_of(array), std::shared_ptr<const void>(array.data(), [](const void* /*kept*/) {})};
}

nb::object to_python(const Array& array) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(array.storage()),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const std::vector<std::size_t> shape(array.type().shape.begin(), array.type().shape.end());
  const auto dtype =
      dlpack_type(*std::ranges::find(kTypes, array.type().dtype, &std::pair<DType, Code>::first));
  // Nothing reads these bytes again, so the caller may write to them.
  void* data = const_cast<void*>(array.storage().get());  // NOLINT(*-const-cast)
  const auto wrap = [&]<typename Framework>(Framework /*tag*/) -> nb::object {
    return nb::ndarray<Framework>(data, shape.size(), shape.data(), owner, nullptr, dtype,
                                  nb::device::cpu::value)
        .cast();
  };
  return array.type().dtype == DType::kBFloat16 ? wrap(nb::array_api{}) : wrap(nb::numpy{});
}

}  // namespace launcher::python
