#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "report.hpp"

namespace bench {

void check(cudaError_t status);
std::shared_ptr<void> device_memory(std::size_t size_bytes);
std::shared_ptr<CUstream_st> make_stream();

inline constexpr int kMaxInputs = 8;
inline constexpr int kThreads = 256;
inline constexpr int kCellFloats = 4096;

/// The kernel's one argument. It sets `out` to 0.999 times the mean of its inputs, plus `add`.
struct StepArguments {
  float* out = nullptr;
  const float* in[kMaxInputs]{};  // NOLINT(modernize-avoid-c-arrays): device code indexes it.
  int inputs = 0;
  float add = 1;
  /// It lasts at least this long.
  unsigned nanoseconds = 0;
};

const void* step_kernel();

struct Node {
  std::size_t out = 0;
  std::vector<std::size_t> in;
  /// The nodes that it must follow.
  std::vector<std::size_t> parents;
  /// The stream that a person would put it on.
  std::size_t column = 0;
  StepArguments arguments;
};

/// A DAG of kernels that no system can see into, over cells of device memory.
class Workload {
 public:
  /// Each chain updates one cell in place.
  static Workload chains(std::size_t width, std::size_t depth);
  /// The rest have a cell for each node, and are 8 wide.
  static Workload fork_join(std::size_t depth);
  static Workload stencil(std::size_t depth);
  static Workload random_layers(std::size_t depth);
  static std::vector<Workload> all_shapes(std::size_t depth);

  void set_kernel(unsigned nanoseconds, unsigned block_count = kCellFloats / kThreads);
  void launch(const Node& node, cudaStream_t stream) const;
  [[nodiscard]] float* cell(std::size_t index) const;
  /// The most kernels on any path.
  [[nodiscard]] std::size_t depth() const;

  /// `run` with the cells cleared before it, and checked against the host's values after.
  [[nodiscard]] Contender contender(std::function<void()> run) const;

  std::string name;
  std::vector<Node> nodes;
  std::size_t cells = 0;
  std::size_t columns = 0;
  unsigned blocks = kCellFloats / kThreads;

 private:
  /// Adds a node with a cell of its own, that reads its parents' cells.
  std::size_t add(std::size_t column, const std::vector<std::size_t>& parents);
  void allocate();

  std::shared_ptr<void> memory_;
  std::vector<float> expected_;
};

}  // namespace bench
