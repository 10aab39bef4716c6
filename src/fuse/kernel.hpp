#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/operation.hpp"

namespace launcher::fuse {

/// What a fused task does, for either device. At each point of `shape` it loads, computes and then
/// stores, and no point touches what another stores.
struct Kernel {
  static constexpr std::size_t kMaxOperands = 32;
  static constexpr std::size_t kMaxNumbers = 64;
  static constexpr std::size_t kMaxNodes = 512;

  /// An array in the buffer that has the same position among the task's reads, or its writes.
  struct Operand {
    DType dtype{};
    std::int64_t offset_bytes = 0;
    /// In elements, for each dimension of `shape`.
    Shape strides;
  };

  struct Node {
    enum class Kind : std::uint8_t { kLoad, kNumber, kConvert, kApply };
    Kind kind{};
    /// Never a half type for kNumber and kApply.
    DType dtype{};
    /// A position in `loads` or in `numbers`; or else earlier nodes.
    std::vector<std::uint32_t> inputs;
    /// For kApply, the name of one of kernels::FormulaOps.
    std::string op;
  };

  /// It has at least one dimension, and the last varies fastest.
  Shape shape;
  std::vector<Operand> loads;
  std::vector<Operand> stores;
  /// The bytes of each.
  std::vector<std::uint64_t> numbers;
  std::vector<Node> nodes;
  /// For each store, its node.
  std::vector<std::uint32_t> results;

  [[nodiscard]] std::int64_t points() const {
    return static_cast<std::int64_t>(TensorType{shape, DType::kUInt8}.elements());
  }

  /// The address of the i-th operand's first element, counting the loads first.
  [[nodiscard]] std::byte* address(const TaskContext& context, std::size_t i) const {
    const bool is_load = i < loads.size();
    const BufferId buffer = is_load ? context.reads[i] : context.writes[i - loads.size()];
    return static_cast<std::byte*>(context.addresses[index_of(buffer)]) + operand(i).offset_bytes;
  }
  [[nodiscard]] const Operand& operand(std::size_t i) const {
    return i < loads.size() ? loads[i] : stores[i - loads.size()];
  }
  [[nodiscard]] std::size_t operand_count() const { return loads.size() + stores.size(); }
};

/// Runs it on the CPU device, by interpreting it.
PreparedOp prepare_on_cpu(const std::shared_ptr<const Kernel>& kernel);
/// Compiles it unless it is cached, and loads it. Defined only in a build with CUDA.
PreparedOp prepare_on_gpu(const std::shared_ptr<const Kernel>& kernel, PrepareContext& context);

}  // namespace launcher::fuse
