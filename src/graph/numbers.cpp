#include "graph/numbers.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "launcher/error.hpp"

namespace launcher::graph {
namespace {

bool fits_integer(DType dtype, const Number& number) {
  const double* real = std::get_if<double>(&number);
  // Numbers below the range round to -2^63, so that one counts only when given as an integer.
  if (real != nullptr && (std::trunc(*real) != *real || std::abs(*real) >= 0x1p63)) return false;
  const auto whole = std::visit([](auto x) { return static_cast<std::int64_t>(x); }, number);
  if (dtype == DType::kInt64) return true;
  const std::int64_t values = dtype == DType::kBool ? 2 : std::int64_t{1} << (8 * size_of(dtype));
  const bool is_signed = dtype == DType::kInt8 || dtype == DType::kInt16 || dtype == DType::kInt32;
  const std::int64_t lowest = is_signed ? -values / 2 : 0;
  return whole >= lowest && whole < lowest + values;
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

void require_whole_in_float32(const Number& number) {
  const auto exact = std::visit([](auto x) { return static_cast<long double>(x); }, number);
  const auto stored = static_cast<float>(exact);
  if (stored == exact || std::trunc(exact) != exact || std::abs(exact) >= 0x1p64L) return;
  // A number such as 1e12 has no more digits than a float32 shows, so it stands for that float32.
  // From 2^53 on, the parser gives it as an integer.
  if (std::holds_alternative<double>(number) || std::abs(exact) >= 0x1p53L) {
    const std::string shown = fmt::format("{}", stored);
    double read = 0;
    std::from_chars(shown.data(), shown.data() + shown.size(), read);
    if (read == static_cast<double>(exact)) return;
  }
  throw Error(ErrorCode::kInvalidDag,
              fmt::format(R"(the default type, float32, would round {:.0f} to {:.0f}; give a )"
                          R"("dtype", such as "int64" or "float64", or "float32" to round it)",
                          exact, stored));
}

}  // namespace launcher::graph
