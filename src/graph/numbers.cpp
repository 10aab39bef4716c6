#include "graph/numbers.hpp"

#include <fmt/core.h>

#include <cmath>

#include "launcher/error.hpp"

namespace launcher::graph {
namespace {

bool fits_integer(DType dtype, const Number& number) {
  const double* real = std::get_if<double>(&number);
  // Numbers below the range round to -2^63, so that one counts only when given as an integer.
  if (real != nullptr && (std::trunc(*real) != *real || std::abs(*real) >= 0x1p63)) return false;
  const auto whole = std::visit([](auto x) { return static_cast<std::int64_t>(x); }, number);
  if (dtype == DType::kUInt8) return std::in_range<std::uint8_t>(whole);
  return dtype == DType::kInt64 || std::in_range<std::int32_t>(whole);
}

// Each limit is half a step past the type's largest value.
bool fits_float(DType dtype, const Number& number) {
  const double size = std::visit([](auto x) { return std::abs(static_cast<double>(x)); }, number);
  if (dtype == DType::kFloat64 || !std::isfinite(size)) return true;
  if (dtype == DType::kFloat16) return size < 0x1.FFEp15;
  return size < (dtype == DType::kBFloat16 ? 0x1.FFp127 : 0x1.FFFFFFp127);
}

}  // namespace

void require_storable(DType dtype, const Number& number) {
  if (is_integer(dtype) ? fits_integer(dtype, number) : fits_float(dtype, number)) return;
  const auto text = std::visit([](auto x) { return fmt::format("{}", x); }, number);
  throw Error(ErrorCode::kInvalidDag, fmt::format("{} cannot hold {}", to_string(dtype), text));
}

}  // namespace launcher::graph
