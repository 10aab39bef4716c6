#pragma once

#include "passes/random_graphs.hpp"

namespace launcher::testing {

/// Has "convolve", which is `matmul` told as a convolution of one row with a window of one pixel.
inline Registry with_convolution() {
  Registry registry;
  Operation operation = *registry.find("matmul");
  operation.name = "convolve";
  operation.meaning = [](const OpCall& call) {
    const auto& [weights, dtype] = std::get<TensorType>(call.inputs[0]);
    const std::int64_t width = call.outputs[0].shape[1];
    return means::Convolution{{1, {{1, weights[1], 1, width}, dtype}},
                              {0, {{weights[0], weights[1], 1, 1}, dtype}},
                              {0, {{1, weights[0], 1, width}, dtype}}};
  };
  registry.add(std::move(operation));
  return registry;
}

/// Products and reductions among pointwise tasks. Every value is a small integer, so that a sum has
/// the same bits in any order.
class RandomSums {
 public:
  explicit RandomSums(unsigned seed) : dice_(seed) {
    live_.push_back(input({extent(), extent()}));
    if (seed % 4 == 0) add_recurrence();
    if (seed % 4 == 1) add_branches();
    if (seed % 8 == 2) add_long_rows(seed % 16 == 2 ? 40'000 : 9'000);
    for (int i = 0; i < 4; ++i) live_.push_back(bounded(next(dice_.recent(live_))));
    for (const BufferId id : live_) {
      if (id == live_.back() || dice_.one_in(3)) graph.output(id);
    }
  }

  Graph graph{with_convolution()};

 private:
  std::int64_t extent() { return dice_.one_in(2) ? 8 * (1 + dice_.below(4)) : 2 + dice_.below(30); }

  BufferId input(const Shape& shape) {
    Values values(TensorType{shape, dtype_}.elements());
    for (double& value : values) value = static_cast<double>(dice_.below(3) - 1);
    return graph.buffer(array_of({shape, dtype_}, values));
  }

  // From -2 to 2, and never -0.
  BufferId bounded(BufferId x) {
    return graph.op("add", {graph.op("maximum", {graph.op("minimum", {x, 2}), -2}), 0});
  }

  BufferId slice(BufferId x, std::int64_t axis, std::int64_t start, std::int64_t count) {
    return graph.op("slice", {x}, {{"axis", axis}, {"start", start}, {"stop", start + count}});
  }

  BufferId times_new(BufferId x, std::int64_t width) {
    const bool flips = dice_.one_in(2);
    const std::int64_t depth = graph.type(x).shape[1];
    std::vector<Operand> in{x, input(flips ? Shape{width, depth} : Shape{depth, width})};
    if (dice_.one_in(2)) in.emplace_back(input({width}));
    return graph.op("matmul", in, {{"transpose_b", flips}});
  }

  // The parts of one product meet in a cell.
  BufferId gated(BufferId gates, std::int64_t count) {
    const std::int64_t width = graph.type(gates).shape[1] / count;
    BufferId cell = slice(gates, 1, 0, width);
    for (std::int64_t i = 1; i < count; ++i) {
      cell = graph.op(i % 2 == 0 ? "sub" : "maximum", {cell, slice(gates, 1, i * width, width)});
    }
    return cell;
  }

  void add_recurrence() {
    constexpr std::int64_t kSteps = 7;
    const auto [rows, width] =
        std::pair(graph.type(live_[0]).shape[0], graph.type(live_[0]).shape[1]);
    const TensorType step{{rows, extent()}, dtype_};
    const std::int64_t way = dice_.below(3);
    const BufferId steps =
        way == 2 ? input({rows, kSteps * step.shape[1]}) : input({kSteps * rows, step.shape[1]});
    const BufferId weights = input({step.shape[1], 4 * width});
    const BufferId bias = input({4 * width});
    for (std::int64_t i = 0; i < kSteps; ++i) {
      const BufferId given =
          way == 0 ? graph.view(steps, i * step.size_bytes(), step)
                   : slice(steps, way - 1, i * step.shape[way - 1], step.shape[way - 1]);
      const BufferId gates = graph.op(
          "add", {graph.op("matmul", {given, weights, bias}), times_new(live_.back(), 4 * width)});
      live_.push_back(bounded(gated(gates, 4)));
    }
  }

  void add_branches() {
    const BufferId x = live_.back();
    const Shape shape = graph.type(x).shape;
    std::vector<Operand> ends;
    for (int branch = 0; branch < 4; ++branch) {
      const BufferId y = graph.op("matmul", {x, input({shape[1], shape[1]})});
      const BufferId top = graph.op("max", {graph.op("add", {y, branch})}, {{"axis", 0}});
      ends.emplace_back(bounded(graph.op("concat", {graph.op("sub", {y, top}), x})));
    }
    live_.push_back(graph.op("concat", ends));
  }

  // Three alike, which are launched together, and then changed in place.
  void add_long_rows(std::int64_t least) {
    const Shape shape{1 + dice_.below(3), least + dice_.below(1000)};
    for (int branch = 0; branch < 3; ++branch) {
      const BufferId x = graph.op("add", {input(shape), branch});
      const BufferId total =
          graph.op("sum", {graph.op("cast", {x}, {{"dtype", "float32"}})}, {{"axis", 1}});
      const BufferId top = graph.op("max", {x}, {{"axis", 1}});
      graph.add_op(
          {.op = "sub", .in = {x, graph.view(top, 0, {{shape[0], 1}, dtype_})}, .out = {x}});
      graph.output(total);
      graph.output(x);
    }
  }

  BufferId next(BufferId x) {
    const Shape shape = graph.type(x).shape;
    switch (dice_.below(8)) {
      case 0:
        return graph.op("matmul", {x, x}, {{"transpose_a", true}});
      case 1: {
        const std::int64_t count = 2 + dice_.below(4);
        return gated(times_new(x, count * extent()), count);
      }
      case 2:
        return graph.op("sub", {x, graph.op(dice_.one_in(2) ? "sum" : "max", {x}, {{"axis", 0}})});
      case 3: {
        const BufferId top = graph.op("max", {graph.op("neg", {x})}, {{"axis", 1}});
        return graph.op("add", {x, graph.view(top, 0, {{shape[0], 1}, dtype_})});
      }
      case 4:  // The product's own factor is overwritten.
        graph.add_op({.op = "sub", .in = {x, times_new(x, shape[1])}, .out = {x}});
        graph.add_op({.op = "copy", .in = {bounded(x)}, .out = {x}});
        return x;
      case 5:
        return graph.op("convolve", {input({extent(), shape[0]}), x});
      default:
        return graph.op("relu", {times_new(x, extent())});
    }
  }

  Dice dice_;
  DType dtype_ = dice_.among(std::array{DType::kFloat32, DType::kFloat32, DType::kFloat16});
  std::vector<BufferId> live_;
};

}  // namespace launcher::testing
