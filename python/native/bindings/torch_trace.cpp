// Builds a Trace from the Python objects of launcher.torch._trace.
#include "bindings/torch_trace.hpp"

#include <ATen/core/function_schema.h>
#include <ATen/ops/scalar_tensor.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/MemoryFormat.h>

#include "bindings/tensor_caster.hpp"
#include "launcher/error.hpp"
#include "torch/operator.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using namespace pytorch;  // NOLINT(google-build-using-namespace)

template <typename T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

template <typename Enum>
Enum enum_field(nb::handle object, const char* name) {
  return static_cast<Enum>(field<int>(object.attr(name), "value"));
}

View to_view(nb::handle view) {
  return {field<std::size_t>(view, "slot"), field<at::ScalarType>(view, "dtype"),
          field<std::int64_t>(view, "offset"), field<std::vector<std::int64_t>>(view, "sizes"),
          field<std::vector<std::int64_t>>(view, "strides")};
}

Slot to_slot(nb::handle slot) {
  return {field<std::size_t>(slot, "block"), field<std::int64_t>(slot, "offset_bytes"),
          field<std::int64_t>(slot, "size_bytes")};
}

at::Scalar to_scalar(nb::handle value) {
  if (PyBool_Check(value.ptr())) return nb::cast<bool>(value);
  if (PyLong_Check(value.ptr())) return nb::cast<std::int64_t>(value);
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  return c10::complex<double>(nb::cast<std::complex<double>>(value));
}

TensorOperand to_operand(nb::handle value) {
  if (value.is_none()) return at::Tensor();
  if (nb::hasattr(value, "slot")) return to_view(value);
  if (nb::hasattr(value, "number")) {
    return at::scalar_tensor(to_scalar(value.attr("number")),
                             field<at::ScalarType>(value, "dtype"));
  }
  const at::Scalar number = to_scalar(value);
  at::Tensor wrapped = at::scalar_tensor(number, number.type());
  wrapped.unsafeGetTensorImpl()->set_wrapped_number(true);
  return wrapped;
}

c10::IValue to_integer(nb::handle value) {
  PyObject* object = value.ptr();
  if (THPDtype_Check(object)) return nb::cast<at::ScalarType>(value);
  if (THPLayout_Check(object)) return reinterpret_cast<THPLayout*>(object)->layout;
  if (THPMemoryFormat_Check(object)) {
    return reinterpret_cast<THPMemoryFormat*>(object)->memory_format;
  }
  return nb::cast<std::int64_t>(value);
}

c10::IValue to_constant(nb::handle value, const c10::TypePtr& type) {
  using Kind = c10::TypeKind;
  switch (type->kind()) {
    case Kind::IntType:
    case Kind::SymIntType:
      return to_integer(value);
    case Kind::FloatType:
      return nb::cast<double>(value);
    case Kind::BoolType:
      return static_cast<bool>(nb::bool_(value));
    case Kind::NumberType:
      return to_scalar(value);
    case Kind::StringType:
      return nb::cast<std::string>(value);
    case Kind::DeviceObjType:
      return c10::Device(nb::str(value).c_str());
    case Kind::ListType: {
      c10::TypePtr item_type = type->containedType(0);
      if (item_type->kind() == Kind::SymIntType) item_type = c10::IntType::get();
      c10::impl::GenericList list(item_type);
      for (const nb::handle item : value) list.push_back(to_constant(item, item_type));
      return list;
    }
    default:
      throw nb::type_error(("an argument of type " + type->str()).c_str());
  }
}

Argument to_argument(nb::handle value, c10::TypePtr type) {
  if (type->kind() == c10::TypeKind::OptionalType) {
    if (value.is_none()) return c10::IValue();
    type = type->containedType(0);
  }
  if (type->kind() == c10::TypeKind::TensorType) {
    TensorOperand operand = to_operand(value);
    if (auto* view = std::get_if<View>(&operand)) return std::move(*view);
    return c10::IValue(std::get<at::Tensor>(operand));
  }
  const bool optional_items = *type == *c10::ListType::ofOptionalTensors();
  if (!optional_items && *type != *c10::ListType::ofTensors()) return to_constant(value, type);
  TensorListOperand list{.optional_items = optional_items};
  for (const nb::handle item : value) list.items.push_back(to_operand(item));
  return list;
}

DType to_dtype(nb::handle source) {
  switch (field<at::ScalarType>(source, "dtype")) {
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    case at::kFloat:
      return DType::kFloat32;
    case at::kDouble:
      return DType::kFloat64;
    case at::kInt:
      return DType::kInt32;
    case at::kLong:
      return DType::kInt64;
    case at::kBool:
    case at::kByte:
      return DType::kUInt8;
    default:
      throw nb::type_error("a formula of a type that the launcher lacks");
  }
}

Strided to_strided(nb::handle source, std::size_t buffer, std::int64_t skipped_bytes) {
  View view = to_view(source);
  const auto element_bytes = static_cast<std::int64_t>(c10::elementSize(view.dtype));
  return {buffer,
          {std::move(view.sizes), to_dtype(source)},
          view.offset - (skipped_bytes / element_bytes),
          std::move(view.strides)};
}

Pointwise to_formula(nb::handle source, const Step& step) {
  Pointwise formula(to_strided(source.attr("output"), 0, 0));
  for (const nb::handle term : source.attr("terms")) {
    if (nb::hasattr(term, "slot")) {
      const auto read =
          std::ranges::find(step.reads, field<std::size_t>(term, "slot"), &Extent::slot);
      const auto position = static_cast<std::size_t>(read - step.reads.begin());
      formula.read(to_strided(term, position, step.reads.at(position).offset_bytes));
      continue;
    }
    std::vector<Pointwise::Argument> arguments;
    for (const nb::handle value : term.attr("arguments")) {
      if (PyFloat_Check(value.ptr())) {
        arguments.emplace_back(nb::cast<double>(value));
      } else {
        arguments.emplace_back(
            static_cast<Pointwise::Term>(field<std::uint32_t>(value, "position")));
      }
    }
    formula.apply(field<std::string>(term, "op"), to_dtype(term), std::move(arguments));
  }
  return formula;
}

Step to_step(nb::handle source) {
  Step step{.name = field<std::string>(source, "name"),
            .overload = field<std::string>(source, "overload"),
            .operands = field<std::vector<std::size_t>>(source, "operands"),
            .writes = field<std::vector<std::size_t>>(source, "writes"),
            .kind = enum_field<StepKind>(source, "kind"),
            .grad_enabled = field<bool>(source, "grad_enabled"),
            .scratch_bytes = field<std::int64_t>(source, "scratch_bytes"),
            .blas = static_cast<pytorch::gpu::BlasUse>(field<int>(source, "blas")),
            .draws_on_host = field<bool>(source, "draws_on_host"),
            .random_offset = field<std::optional<std::uint64_t>>(source, "random_offset"),
            .origin = field<std::string>(source, "origin")};
  for (const nb::handle read : source.attr("extents")) {
    step.reads.push_back({field<std::size_t>(read, "slot"),
                          field<std::int64_t>(read, "offset_bytes"),
                          field<std::int64_t>(read, "size_bytes")});
  }
  if (const nb::object formula = source.attr("formula"); !formula.is_none()) {
    try {
      step.formula = to_formula(formula, step);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it stays an ordinary operator.
    }
  }
  const auto& formals = find_schema(step.name, step.overload).arguments();
  for (const nb::handle value : source.attr("arguments")) {
    step.arguments.push_back(to_argument(value, formals.at(step.arguments.size()).type()));
  }
  for (const nb::handle product : source.attr("products")) {
    step.products.push_back({field<std::size_t>(product, "position"), to_view(product.attr("view")),
                             field<int>(product, "ordinal")});
  }
  return step;
}

}  // namespace

Trace to_trace(nb::handle source) {
  Trace trace{.random_total = field<std::uint64_t>(source, "random_total")};
  for (const nb::handle block : source.attr("blocks")) {
    trace.blocks.push_back({enum_field<Source>(block, "source"),
                            field<std::int64_t>(block, "size_bytes"), field<bool>(block, "on_host"),
                            field<std::size_t>(block, "input"),
                            field<std::int64_t>(block, "start")});
  }
  for (const nb::handle slot : source.attr("slots")) trace.slots.push_back(to_slot(slot));
  for (const nb::handle step : source.attr("steps")) trace.steps.push_back(to_step(step));
  for (const nb::handle range : source.attr("exports")) trace.exports.push_back(to_slot(range));
  for (const nb::handle result : source.attr("results")) {
    trace.results.push_back({to_view(result.attr("view")), field<std::size_t>(result, "exported")});
  }
  return trace;
}

}  // namespace launcher::python
