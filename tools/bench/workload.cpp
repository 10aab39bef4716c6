#include "workload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

namespace bench {
namespace {

constexpr std::size_t kWidth = 8;
constexpr std::size_t kCellBytes = kCellFloats * sizeof(float);

}  // namespace

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<void> device_memory(std::size_t size_bytes) {
  void* address = nullptr;
  check(cudaMalloc(&address, size_bytes));
  return {address, cudaFree};
}

std::shared_ptr<CUstream_st> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

Workload Workload::chains(std::size_t width, std::size_t depth) {
  Workload workload;
  workload.name = fmt::format("{} chain{} of {}", width, width == 1 ? "" : "s", depth);
  workload.cells = workload.columns = width;
  for (std::size_t chain = 0; chain < width; ++chain) {
    for (std::size_t step = 0; step < depth; ++step) {
      Node node{.out = chain, .in = {chain}, .column = chain};
      if (step > 0) node.parents = {workload.nodes.size() - 1};
      workload.nodes.push_back(std::move(node));
    }
  }
  workload.allocate();
  return workload;
}

Workload Workload::fork_join(std::size_t depth) {
  Workload workload;
  workload.name = "fork-join";
  std::vector<std::size_t> branches;
  for (std::size_t round = 0; round < depth / 2; ++round) {
    const std::size_t join = workload.add(0, branches);
    branches.clear();
    for (std::size_t column = 0; column < kWidth; ++column)
      branches.push_back(workload.add(column, {join}));
  }
  workload.allocate();
  return workload;
}

Workload Workload::stencil(std::size_t depth) {
  Workload workload;
  workload.name = "stencil";
  for (std::size_t i = 0; i < depth * kWidth; ++i) {
    const std::size_t column = i % kWidth;
    std::vector<std::size_t> parents;
    if (i >= kWidth) parents.push_back(i - kWidth);
    if (i >= kWidth && column > 0) parents.push_back(i - kWidth - 1);
    if (i >= kWidth && column + 1 < kWidth) parents.push_back(i - kWidth + 1);
    workload.add(column, parents);
  }
  workload.allocate();
  return workload;
}

Workload Workload::random_layers(std::size_t depth) {
  Workload workload;
  workload.name = "random layers";
  std::mt19937 random(static_cast<unsigned>(depth));
  for (std::size_t i = 0; i < depth * kWidth; ++i) {
    std::vector<std::size_t> parents;
    if (i >= kWidth) {
      parents.resize(kWidth);
      std::iota(parents.begin(), parents.end(), i - (i % kWidth) - kWidth);
      std::shuffle(parents.begin(), parents.end(), random);
      parents.resize(1 + (random() % 3));
    }
    workload.add(i % kWidth, parents);
  }
  workload.allocate();
  return workload;
}

std::vector<Workload> Workload::all_shapes(std::size_t depth) {
  return {chains(kWidth, depth), fork_join(depth), stencil(depth), random_layers(depth)};
}

std::size_t Workload::add(std::size_t column, const std::vector<std::size_t>& parents) {
  nodes.push_back({.out = cells, .in = parents, .parents = parents, .column = column});
  columns = std::max(columns, column + 1);
  return cells++;
}

void Workload::allocate() {
  memory_ = device_memory(cells * kCellBytes);
  expected_.assign(cells, 0);
  for (Node& node : nodes) {
    node.arguments = {.out = cell(node.out), .add = static_cast<float>(node.column + 1)};
    float sum = 0;
    for (const std::size_t input : node.in) {
      node.arguments.in[node.arguments.inputs++] = cell(input);
      sum += expected_[input];
    }
    expected_[node.out] = (sum / static_cast<float>(std::max(node.arguments.inputs, 1)) * 0.999F) +
                          node.arguments.add;
  }
}

void Workload::set_kernel(unsigned nanoseconds, unsigned block_count) {
  blocks = block_count;
  for (Node& node : nodes) node.arguments.nanoseconds = nanoseconds;
}

float* Workload::cell(std::size_t index) const {
  return static_cast<float*>(memory_.get()) + (index * kCellFloats);
}

std::size_t Workload::depth() const {
  std::vector<std::size_t> depths(nodes.size(), 1);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::size_t parent : nodes[i].parents)
      depths[i] = std::max(depths[i], depths[parent] + 1);
  }
  return std::ranges::max(depths);
}

Contender Workload::contender(std::function<void()> run) const {
  const auto clear = [this] {
    check(cudaMemset(memory_.get(), 0, cells * kCellBytes));
    check(cudaDeviceSynchronize());
  };
  const auto verify = [this] {
    check(cudaGetLastError());
    std::vector<float> got(cells);
    check(cudaMemcpy2D(got.data(), sizeof(float), memory_.get(), kCellBytes, sizeof(float), cells,
                       cudaMemcpyDeviceToHost));
    for (std::size_t i = 0; i < cells; ++i) {
      if (std::abs(got[i] - expected_[i]) <= 1e-4F * expected_[i]) continue;
      throw std::runtime_error(
          fmt::format("{}: cell {} is {}, not {}", name, i, got[i], expected_[i]));
    }
  };
  return {std::move(run), clear, verify};
}

}  // namespace bench
