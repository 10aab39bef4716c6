#include "ops/kernel/parameters.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <utility>

namespace launcher::ops {
namespace {

constexpr auto kFloats =
    std::to_array<std::pair<std::string_view, DType>>({{"float", DType::kFloat32},
                                                       {"double", DType::kFloat64},
                                                       {"__half", DType::kFloat16},
                                                       {"__nv_bfloat16", DType::kBFloat16}});
// The short ones are left out: they are a way to take the bits of a half type.
constexpr auto kIntegers = std::to_array<std::string_view>(
    {"int", "unsigned int", "long", "unsigned long", "long long", "unsigned long long"});

}  // namespace

std::optional<std::string> demangled(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return std::nullopt;
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? std::optional<std::string>(text.get()) : std::nullopt;
}

std::vector<std::string> parameter_types(std::string_view declaration) {
  std::vector<std::string> types;
  if (!declaration.ends_with(')') || declaration.ends_with("()")) return types;
  std::size_t end = declaration.size() - 1;
  int depth = 0;
  for (std::size_t at = end; depth >= 0 && at-- > 0;) {
    const char letter = declaration[at];
    depth += static_cast<int>(letter == ')' || letter == '>') -
             static_cast<int>(letter == '(' || letter == '<');
    if (depth >= 0 && (depth != 0 || letter != ',')) continue;
    const std::size_t begin = at + (letter == ',' ? 2 : 1);
    types.emplace_back(declaration.substr(begin, end - begin));
    end = at;
  }
  std::ranges::reverse(types);
  return types;
}

bool misreads(std::string_view parameter, std::optional<DType> argument) {
  for (const auto& [name, dtype] : kFloats) {
    if (parameter == name) return argument != dtype;
  }
  const bool is_whole = parameter.ends_with('*') || std::ranges::count(kIntegers, parameter) != 0;
  return is_whole && argument && !is_integer(*argument);
}

}  // namespace launcher::ops
