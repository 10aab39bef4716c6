#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/operation.hpp"

namespace launcher::codegen {

/// What a fused task does, for either device. At each point of `shape` it loads, computes and then
/// stores, and no point touches what another stores, unless indices repeat. It may have products or
/// rows, but not both.
struct Kernel {
  static constexpr std::size_t kMaxOperands = 32;
  static constexpr std::size_t kMaxNumbers = 64;
  static constexpr std::size_t kMaxNodes = 512;
  static constexpr std::size_t kMaxProducts = 4;

  /// An array in the buffer that has the same position among the task's reads, or its writes.
  struct Operand {
    DType dtype{};
    std::int64_t offset_bytes = 0;
    /// In elements, for each dimension of `shape`.
    Shape strides;
    /// How far it starts from a multiple of 16 bytes, if its buffer's root does not.
    std::size_t misalignment_bytes = 0;
    /// No earlier task writes it, so it can be fetched before those have ended.
    bool is_constant = false;
    /// The node whose value, an int64, is added to its place at each point. Where that is
    /// negative, a load gives zero and a store does nothing.
    std::optional<std::uint32_t> shift;
  };

  /// Makes the first factor's terms those of a convolution: for each channel, the taps of a window,
  /// row by row. A tap outside the image counts as zero. Each pair is down and then across.
  struct Window {
    std::array<std::int64_t, 2> taps{};
    std::array<std::int64_t, 2> dilations{};
    std::array<std::int64_t, 2> image{};
    /// The factor's, from one pixel to the next.
    std::array<std::int64_t, 2> steps{};
    std::array<std::int64_t, 2> padding{};
    /// How each dimension of `shape` moves the window, in pixels.
    std::array<Shape, 2> moves;

    bool operator==(const Window&) const = default;
  };

  /// Sums of `depth` terms. Each is the first load times one of the `count` that follow, which have
  /// equal strides. `shape` has the dimensions that both factors walk, then those of the first
  /// alone, which are the rows, and then the columns.
  struct Products {
    std::size_t count = 1;
    std::int64_t depth = 1;
    /// From one term to the next, or in a window from one channel, in elements.
    std::int64_t a_step = 0;
    std::int64_t b_step = 0;
    std::size_t batch_dimensions = 0;
    std::size_t row_dimensions = 0;
    bool may_use_tf32 = false;
    std::optional<Window> window;
  };

  struct Node {
    enum class Kind : std::uint8_t {
      kLoad,
      kNumber,
      kConvert,
      kApply,
      kProduct,
      kReduce,
      kCount,
      /// Its first input, which faults the device unless it is from 0 to below the second.
      /// With two more, an alarm's word and mark, a negative one counts from the end, and one out
      /// of range raises the alarm and gives -1.
      kIndex,
    };
    Kind kind{};
    /// Never a half type for kNumber and kApply, and float32 for kProduct and kReduce.
    DType dtype{};
    /// A position in `loads`, also of a second factor, in `numbers` or in `counts`; or else earlier
    /// nodes.
    std::vector<std::uint32_t> inputs;
    /// For kApply and kReduce, the name of one of kernels::FormulaOps.
    std::string op;
  };

  /// It has at least one dimension, and the last varies fastest.
  Shape shape;
  std::vector<Operand> loads;
  std::vector<Operand> stores;
  /// The bytes of each.
  std::vector<std::uint64_t> numbers;
  /// The position among those that stands for the address of the run's alarm word.
  std::optional<std::size_t> alarm;
  /// The strides of each, whose value at a point is its offset. Not with products or rows.
  std::vector<Shape> counts;
  std::vector<Node> nodes;
  /// For each store, its node.
  std::vector<std::uint32_t> results;
  std::optional<Products> products;
  /// The last so many dimensions are a row, which a kReduce combines into one value for all of its
  /// points. A store may have one element for the whole row.
  std::size_t reduced_dimensions = 0;
  /// Its code takes extents and strides as arguments, where it can, and so serves other shapes.
  bool is_loose = false;

  [[nodiscard]] std::size_t factor_count() const { return products ? products->count + 1 : 0; }
  [[nodiscard]] std::int64_t row_length() const {
    std::int64_t length = 1;
    for (std::size_t d = shape.size() - reduced_dimensions; d < shape.size(); ++d)
      length *= shape[d];
    return length;
  }

  [[nodiscard]] std::int64_t points() const {
    return static_cast<std::int64_t>(TensorType{shape, DType::kUInt8}.elements());
  }

  /// The address of the i-th operand's first element, counting the loads first. The task's buffers
  /// start with those of `earlier` kernels like this one.
  [[nodiscard]] std::byte* address(const TaskContext& context, std::size_t earlier,
                                   std::size_t i) const {
    const BufferId buffer = i < loads.size()
                                ? context.reads[(earlier * loads.size()) + i]
                                : context.writes[(earlier * stores.size()) + i - loads.size()];
    return static_cast<std::byte*>(context.addresses[index_of(buffer)]) + operand(i).offset_bytes;
  }
  [[nodiscard]] const Operand& operand(std::size_t i) const {
    return i < loads.size() ? loads[i] : stores[i - loads.size()];
  }
  [[nodiscard]] std::size_t operand_count() const { return loads.size() + stores.size(); }
};

/// Those of one launch. They differ only in their offsets and numbers.
using Kernels = std::vector<Kernel>;

/// Runs them on the CPU device, by interpreting them.
PreparedOp prepare_on_cpu(const std::shared_ptr<const Kernels>& kernels);
/// Compiles their code unless it is cached, and loads it. Defined only in a build with CUDA.
PreparedOp prepare_on_gpu(const std::shared_ptr<const Kernels>& kernels, PrepareContext& context);

}  // namespace launcher::codegen
