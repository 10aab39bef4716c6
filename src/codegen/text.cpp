#include "codegen/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

namespace launcher::codegen {

std::string struct_name(std::string_view op) {
  std::string name;
  bool starts_word = true;
  for (const char c : op) {
    if (c != '_') name += starts_word ? static_cast<char>(c - 'a' + 'A') : c;
    starts_word = c == '_';
  }
  return name;
}

// A window's sizes are constants of its type, and its offsets have no arguments at hand.
Text::Text(const Kernel& kernel, std::size_t copies) : kernel_(kernel), copies_(copies) {
  if (!kernel.is_loose || (kernel.products && kernel.products->window)) return;
  most_sizes_ = 2 * ((std::tuple_size_v<Arguments> / copies) - words_before_sizes(kernel));
}

std::string Text::size(std::int64_t value) const {
  if (value <= 1 || !std::in_range<std::uint32_t>(value) || sizes_.size() == most_sizes_)
    return fmt::format("{}U", value);
  sizes_.push_back(static_cast<std::uint32_t>(value));
  return fmt::format("a.sizes[{}]", sizes_.size() - 1);
}

Source Text::finish(std::int64_t threads, int block_threads, std::int64_t extent) {
  if (!sizes_.empty()) {
    text_.insert(end_of_arguments_,
                 fmt::format("  alignas(8) unsigned sizes[{}];\n", sizes_.size()));
  }
  return {std::move(text_), threads, block_threads, {extent, std::move(sizes_)}};
}

void Text::begin(std::string_view header, std::string_view extent) {
  line("#include \"kernels/{}\"", header);
  line("using namespace launcher::kernels;");
  line("struct Arguments {{");
  for (std::size_t k = 0; k < kernel_.operand_count(); ++k) line("  {}* p{};", type(k), k);
  for (std::size_t k = 0; k < kernel_.numbers.size(); ++k) line("  unsigned long long n{};", k);
  line("  {};", extent);
  end_of_arguments_ = text_.size();
  line("}};");
}

void Text::begin_entry(int threads, int least_blocks, int cluster_blocks) {
  if (copies_ > 1) line("struct All {{ Arguments each[{}]; }};", copies_);
  line("extern \"C\" __global__ void __launch_bounds__({}{}){} {}(const {}) {{", threads,
       least_blocks > 1 ? fmt::format(", {}", least_blocks) : "",
       cluster_blocks > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", cluster_blocks) : "", kEntry,
       copies_ > 1 ? "__grid_constant__ All all" : "Arguments a");
  if (copies_ > 1) line("  const Arguments& a = all.each[blockIdx.y];");
}

std::string Text::load(std::size_t k) const {
  const std::optional<std::uint32_t> shift = kernel_.operand(k).shift;
  return shift ? fmt::format("load_shifted(&x{}, v{})", k, *shift) : fmt::format("x{}", k);
}

std::string Text::expression(const Kernel::Node& node) const {
  using enum Kernel::Node::Kind;
  if (node.kind == kLoad || node.kind == kProduct) return load(node.inputs[0]);
  if (node.kind == kCount) return fmt::format("c{}", node.inputs[0]);
  if (node.kind == kIndex) return fmt::format("checked_index(v{})", fmt::join(node.inputs, ", v"));
  if (node.kind == kNumber) {
    return fmt::format("number<{}>(a.n{})", type_name(node.dtype), node.inputs[0]);
  }
  if (node.kind == kConvert) {
    return fmt::format("convert<{}>(v{})", type_name(node.dtype), node.inputs[0]);
  }
  return fmt::format("{}::apply(v{})", struct_name(node.op), fmt::join(node.inputs, ", v"));
}

void Text::write_arithmetic() {
  std::string parameters;
  for (std::size_t k = kernel_.products ? 1 : 0; k < kernel_.operand_count(); ++k) {
    parameters += fmt::format(", {}{} x{}", k < kernel_.factor_count() ? "float" : type(k),
                              k < kernel_.loads.size() && !kernel_.loads[k].shift ? "" : "&", k);
  }
  for (std::size_t i = 0; i < kernel_.counts.size(); ++i)
    parameters += fmt::format(", long long c{}", i);
  line("__device__ __forceinline__ void compute(const Arguments& a{}) {{", parameters);
  for (std::size_t i = 0; i < kernel_.nodes.size(); ++i) {
    const Kernel::Node& node = kernel_.nodes[i];
    line("  const {} v{} = {};", type_name(node.dtype), i, expression(node));
  }
  for (std::size_t i = 0; i < kernel_.results.size(); ++i) {
    const std::size_t k = kernel_.loads.size() + i;
    if (const std::optional<std::uint32_t> shift = kernel_.stores[i].shift) {
      line("  store_shifted(&x{}, v{}, v{});", k, *shift, kernel_.results[i]);
    } else {
      line("  x{} = v{};", k, kernel_.results[i]);
    }
  }
  line("}}");
}

std::string Text::offset(const Shape& strides, std::string_view index, std::size_t begin,
                         std::size_t end) const {
  std::vector<std::string> terms;
  std::int64_t unit = 1;
  for (std::size_t d = end; d-- > begin;) {
    // Dimensions that this operand walks as one need no division between them.
    const std::int64_t stride = strides[d];
    std::int64_t extent = kernel_.shape[d];
    while (d > begin && strides[d - 1] == stride * extent) extent *= kernel_.shape[--d];
    if (stride != 0) {
      std::string term = fmt::format("{} / {}", index, size(unit));
      if (d != begin) term += " % " + size(extent);
      terms.push_back(term + " * " + size(stride));
    }
    unit *= extent;
  }
  return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " + "));
}

}  // namespace launcher::codegen
