#pragma once

#include <numeric>

#include "passes/random_graphs.hpp"

namespace launcher::testing {

/// Has "gather" and "scatter", which are `take` and `put` as a plugin would give their meanings.
/// The second works in place, and for any number of indices.
inline Registry with_indexing() {
  const auto array = [](const OpCall& call, std::size_t input) {
    return Strided{input, std::get<TensorType>(call.inputs[input])};
  };
  const auto axis = [](const OpCall& call) {
    return static_cast<std::size_t>(find(call.fields, "axis")->as_integer());
  };
  Registry registry;
  Operation gather = *registry.find("take");
  gather.name = "gather";
  Operation scatter = *registry.find("put");
  scatter.name = "scatter";
  scatter.meaning = [=](const OpCall& call) {
    return means::Scatter{array(call, 2), axis(call), array(call, 1), array(call, 0)};
  };
  registry.add(std::move(gather));
  registry.add(std::move(scatter));
  return registry;
}

/// Gathers, scatters and concatenations among pointwise tasks, products and reductions. Every value
/// is a small integer.
class RandomMoves {
 public:
  explicit RandomMoves(unsigned seed, std::int64_t rows = 16) : dice_(seed), shape_{rows, 24} {
    live_.push_back(input(shape_));
    for (int i = 0; i < 6; ++i) {
      const BufferId x = dice_.recent(live_);
      const BufferId y = next(dice_.one_in(2) ? x : graph.op("sub", {x, dice_.among(live_)}));
      live_.push_back(graph.op("add", {graph.op("maximum", {graph.op("minimum", {y, 3}), -3}), 0}));
    }
    for (const BufferId id : live_) {
      if (id == live_.back() || dice_.one_in(3)) graph.output(id);
    }
  }

  Graph graph{with_indexing()};

 private:
  BufferId input(const Shape& shape) {
    Values values(TensorType{shape}.elements());
    for (double& value : values) value = static_cast<double>(dice_.below(5) - 2);
    return graph.buffer(array_of({shape, dtype_}, values));
  }

  // No two are equal.
  BufferId indices(std::int64_t count, std::int64_t length) {
    Values values(static_cast<std::size_t>(length));
    std::iota(values.begin(), values.end(), 0);
    for (double& value : values) std::swap(value, values[dice_.below(length)]);
    values.resize(static_cast<std::size_t>(count));
    const DType dtype = dice_.one_in(3) ? DType::kInt32 : DType::kInt64;
    const BufferId given = graph.buffer(array_of({{count}, dtype}, values));
    return dice_.one_in(3) ? graph.op("sub", {length - 1, given}) : given;
  }

  BufferId table(std::int64_t axis) {
    Shape shape = shape_;
    shape[axis] += dice_.below(9);
    return dice_.one_in(3) ? graph.op("neg", {input(shape)}) : input(shape);
  }

  BufferId gather(BufferId from, std::int64_t axis) {
    const std::int64_t length = graph.type(from).shape[axis];
    const BufferId at = indices(shape_[axis], length);
    if (dice_.one_in(2)) return graph.op("gather", {from, at}, {{"axis", axis}});
    return graph.op("take", {from, dice_.one_in(2) ? graph.op("sub", {at, length}) : at},
                    {{"axis", axis}});
  }

  BufferId scatter(BufferId values, BufferId to, std::int64_t axis) {
    graph.add_op({.op = "scatter",
                  .in = {to, indices(shape_[axis], graph.type(to).shape[axis]), values},
                  .out = {to},
                  .fields = {{"axis", axis}}});
    return to;
  }

  BufferId part(BufferId x, std::int64_t axis, std::int64_t number, std::int64_t parts) {
    const std::int64_t width = shape_[axis] / parts;
    return graph.op("slice", {x},
                    {{"axis", axis}, {"start", number * width}, {"stop", (number + 1) * width}});
  }

  BufferId rotated(BufferId x, std::int64_t axis) {
    const std::int64_t count = dice_.one_in(2) ? 2 : 4;
    std::vector<Operand> parts;
    for (std::int64_t i = 1; i <= count; ++i) {
      const BufferId own = part(x, axis, i % count, count);
      parts.emplace_back(dice_.one_in(2) ? graph.op("neg", {own}) : own);
    }
    if (dice_.one_in(6)) parts[0] = parts[1];
    return graph.op("concat", parts, {{"axis", axis}});
  }

  BufferId product(BufferId x) { return graph.op("matmul", {x, input({shape_[1], shape_[1]})}); }

  BufferId next(BufferId x) {
    const std::int64_t axis = dice_.below(2);
    switch (dice_.below(9)) {
      case 0:
        return graph.op("add", {graph.op("mul", {x, input({shape_[1]})}), rotated(x, axis)});
      case 1: {  // A part may be read, or changed, after it has been copied.
        const BufferId first = product(x);
        const BufferId inner = graph.op("concat", {first, graph.op("relu", {x})});
        const BufferId outer = graph.op("concat", {graph.op("neg", {x}), inner});
        if (dice_.one_in(3)) {
          const BufferId changed = dice_.among(std::array{first, inner, outer});
          graph.add_op({.op = "neg", .in = {changed}, .out = {changed}});
        }
        return graph.op("add", {gather(outer, 0), first});
      }
      case 2:
        return graph.op("add", {gather(table(axis), axis), gather(x, axis)});
      case 3:
        return graph.op("add", {product(x), gather(table(axis), axis)});
      case 4: {
        const BufferId sum = graph.op("add", {gather(table(axis), axis), x});
        return graph.op(
            "sub", {sum, graph.op("max", {sum}, {{"axis", dice_.below(2)}, {"keepdims", true}})});
      }
      case 5: {
        const BufferId top = graph.op("max", {x}, {{"axis", 1}, {"keepdims", true}});
        const BufferId values = dice_.one_in(2) ? product(x) : graph.op("sub", {x, top});
        const BufferId cache = scatter(values, table(axis), axis);
        graph.output(cache);
        return gather(cache, axis);
      }
      case 6:  // Its own table is overwritten.
        graph.add_op({.op = "neg", .in = {gather(x, axis)}, .out = {x}});
        return x;
      case 7:
        return graph.op("add", {scatter(graph.op("neg", {x}), x, axis), 1});
      default:
        return rotated(dice_.one_in(2) ? product(x) : x, axis);
    }
  }

  Dice dice_;
  Shape shape_;
  DType dtype_ = dice_.among(std::array{DType::kFloat32, DType::kFloat32, DType::kFloat16});
  std::vector<BufferId> live_;
};

}  // namespace launcher::testing
