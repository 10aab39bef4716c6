// What the writers of all kinds of kernel share.
#pragma once

#include <fmt/core.h>

#include <string>

#include "codegen/source.hpp"

namespace launcher::codegen {

std::string_view type_name(DType dtype);
/// The name in kernels/formulas.hpp.
std::string struct_name(std::string_view op);

/// A kernel's source, as it is written. Operand k is at a.p<k>, and its element is x<k>, which for
/// one with a shift is a reference. Node i is v<i>, and count i is c<i>.
class Text {
 public:
  Text(const Kernel& kernel, std::size_t copies);

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  /// Includes a header of kernels/, and defines Arguments. `extent` declares their last.
  void begin(std::string_view header, std::string_view extent);
  /// Defines compute(a, x0, x1, ..., c0, ...), which sets the stores' elements from those of the
  /// loads.
  void write_arithmetic();
  /// Opens the kernel's function, in which `a` are its Arguments.
  void begin_entry(int threads, int least_blocks = 1, int cluster_blocks = 1);
  [[nodiscard]] Source finish(std::int64_t threads, int block_threads, std::int64_t extent);

  [[nodiscard]] std::string_view type(std::size_t k) const {
    return type_name(kernel_.operand(k).dtype);
  }
  /// Not for a reduction.
  [[nodiscard]] std::string expression(const Kernel::Node& node) const;
  /// An extent or a stride: a literal, or in a loose kernel one more of `a`'s sizes.
  [[nodiscard]] std::string size(std::int64_t value) const;
  /// How far what has those strides is from its start at `index`, which counts the points of the
  /// dimensions from `begin` up to `end`. The first of those has no bearing on the text.
  [[nodiscard]] std::string offset(const Shape& strides, std::string_view index, std::size_t begin,
                                   std::size_t end) const;
  [[nodiscard]] std::string offset(std::size_t k, std::string_view index, std::size_t begin,
                                   std::size_t end) const {
    return offset(kernel_.operand(k).strides, index, begin, end);
  }

 private:
  [[nodiscard]] std::string load(std::size_t k) const;

  const Kernel& kernel_;
  std::size_t copies_;
  std::string text_;
  /// Where the sizes are to be declared.
  std::size_t end_of_arguments_ = 0;
  std::size_t most_sizes_ = 0;
  mutable std::vector<std::uint32_t> sizes_;
};

}  // namespace launcher::codegen
