#include "cases.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

namespace launcher::check {
namespace {

BufferId random(Graph& graph, Shape shape, double scale = 1, DType dtype = DType::kFloat32) {
  return graph.add_buffer(
      {.type = {std::move(shape), dtype}, .contents = Random{graph.buffer_count() + 1, scale}});
}

BufferId weights(Graph& graph, std::int64_t n, DType dtype = DType::kFloat32) {
  return random(graph, {n, n}, 1 / std::sqrt(static_cast<double>(n)), dtype);
}

Graph towers(int count, int depth, std::int64_t width) {
  Graph graph;
  const BufferId x = random(graph, {32, width});
  for (int tower = 0; tower < count; ++tower) {
    BufferId y = x;
    for (int layer = 0; layer < depth; ++layer) {
      const BufferId linear = graph.op("matmul", {y, weights(graph, width), random(graph, {width})},
                                       {{"transpose_b", true}});
      y = graph.op("tanh", {linear});
    }
    graph.output(y);
  }
  return graph;
}

Graph matmuls(int branches, int depth, std::int64_t n) {
  Graph graph;
  const BufferId x = random(graph, {n, n});
  for (int branch = 0; branch < branches; ++branch) {
    const BufferId w = weights(graph, n);
    BufferId y = x;
    for (int step = 0; step < depth; ++step) y = graph.op("matmul", {y, w});
    graph.output(y);
  }
  return graph;
}

Graph pointwise(std::int64_t elements) {
  Graph graph;
  for (int branch = 0; branch < 4; ++branch) {
    graph.output(graph.op("tanh", {graph.op("mul", {random(graph, {elements}), 0.5})}));
  }
  return graph;
}

Graph upload_beside_matmul(std::int64_t n, Memory memory) {
  Graph graph;
  const TensorType type{{n, n}, DType::kFloat16};
  const BufferId uploaded = graph.add_buffer({.type = type, .contents = Temporary{}});
  graph.upload(graph.add_buffer({.type = type, .contents = Fill{1}, .memory = memory}), uploaded);
  graph.output(uploaded);
  graph.output(
      graph.op("matmul", {random(graph, {n, n}, 1, type.dtype), weights(graph, n, type.dtype)}));
  return graph;
}

struct Size {
  int towers = 0;
  int depth = 0;
  std::int64_t width = 0;
  std::int64_t matmul = 0;
  std::int64_t elements = 0;
  std::int64_t upload = 0;
  std::int64_t chain = 0;
};
constexpr std::array<Size, 3> kOnGpu{{{2, 16, 128, 4096, 1 << 24, 4096, 2048},
                                      {2, 64, 256, 6144, 1 << 25, 8192, 3072},
                                      {8, 16, 256, 8192, 1 << 27, 10000, 4096}}};
constexpr std::array<Size, 3> kOnCpu{{{2, 2, 8, 16, 1 << 8, 16, 16},
                                      {2, 4, 8, 24, 1 << 10, 24, 24},
                                      {4, 2, 16, 32, 1 << 12, 32, 32}}};

void add_cases(std::vector<Case>& cases, const Size& size) {
  const auto add = [&](std::string name, std::function<Graph()> build, Cause verdict) -> Case& {
    return cases.emplace_back(Case{std::move(name), std::move(build), Mode::kAuto, verdict});
  };
  const std::string shape = fmt::format("towers-{}x{}x{}", size.towers, size.depth, size.width);
  const auto small = [size] { return towers(size.towers, size.depth, size.width); };
  add(shape + "-serial", small, Cause::kLaunchBound).mode = Mode::kSerial;
  add(shape + "-auto", small, Cause::kOverlapped);
  add(
      fmt::format("pointwise-{}", size.elements), [size] { return pointwise(size.elements); },
      Cause::kMemoryBound);
  add(
      fmt::format("matmuls-{}", size.matmul), [size] { return matmuls(2, 1, size.matmul); },
      Cause::kComputeSaturated);
  add(
      fmt::format("upload-{}-pinned", size.upload),
      [size] { return upload_beside_matmul(size.upload, Memory::kPinned); }, Cause::kTransferBound);
  add(
      fmt::format("upload-{}-pageable", size.upload),
      [size] { return upload_beside_matmul(size.upload, Memory::kHost); }, Cause::kTransferBound)
      .finding = Cause::kPageableCopy;
  add(
      fmt::format("chain-{}", size.chain), [size] { return matmuls(1, 6, size.chain); },
      Cause::kDependencyChain);
}

}  // namespace

std::vector<Case> cases_for(const DeviceInfo& device) {
  const bool on_gpu = device.kind == DeviceKind::kCuda;
  std::vector<Case> cases;
  for (const Size& size : on_gpu ? kOnGpu : kOnCpu) {
    const std::size_t first = cases.size();
    add_cases(cases, size);
    if (device.launch_blocking) cases.resize(first + (first == 0 ? 4 : 2));
  }
  for (Case& entry : cases) {
    if (device.launch_blocking) {
      entry.name += "-blocking";
      entry.finding = Cause::kLaunchBlocking;
      entry.verdict.reset();
    } else if (!on_gpu) {
      if (entry.verdict == Cause::kDependencyChain) entry.finding = entry.verdict;
      entry.verdict.reset();
    }
  }
  return cases;
}

}  // namespace launcher::check
