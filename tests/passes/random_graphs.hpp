#pragma once

// Seeded graphs that are mostly pointwise, with all that makes fusing them delicate.

#include <algorithm>
#include <limits>
#include <random>

#include "kernels/dispatch.hpp"
#include "ops/cases.hpp"
#include "ops/geometry.hpp"

namespace launcher::testing {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(engine_()) % count; }
  bool one_in(int count) { return below(count) == 0; }
  template <typename Items>
  auto among(const Items& items) {
    return items[static_cast<std::size_t>(below(std::ssize(items)))];
  }
  /// Mostly one of the last few.
  template <typename Items>
  auto recent(const Items& items) {
    const std::int64_t reach = one_in(4) ? std::ssize(items) : std::min(std::ssize(items), 3L);
    return items[items.size() - 1 - static_cast<std::size_t>(below(reach))];
  }

 private:
  std::mt19937 engine_;
};

/// Built-in operations of every type on buffers of about `rows` by 24, with broadcasts, slices,
/// views and overwriting. With `exact`, only those that IEEE 754 defines to the bit.
class RandomOperations {
 public:
  RandomOperations(unsigned seed, std::int64_t rows, bool exact) : dice_(seed), exact_(exact) {
    live_.push_back(input({{rows, 24}, dice_.among(kAllTypes)}));
    while (graph.task_count() < 20) add_task();
    for (const BufferId id : live_) {
      if (id == live_.back() || dice_.one_in(5)) graph.output(id);
    }
  }

  Graph graph;

 private:
  BufferId input(const TensorType& type) {
    Values values = scattered({101}, -40, 40, graph.buffer_count());
    if (!is_integer(type.dtype)) {
      for (double& value : values) value /= 7;
      constexpr double kInfinity = std::numeric_limits<double>::infinity();
      std::ranges::copy(Values{kInfinity, -kInfinity, std::nan(""), -0.0, 6e4, 1e-7},
                        values.begin() + dice_.below(90));
    }
    const Array pattern = array_of({{101}, type.dtype}, values);
    const auto bytes = allocate_host(type.size_bytes());
    for (std::size_t at = 0; at < type.size_bytes(); at += pattern.bytes().size()) {
      std::memcpy(static_cast<char*>(bytes.get()) + at, pattern.bytes().data(),
                  std::min(pattern.bytes().size(), type.size_bytes() - at));
    }
    return graph.buffer(Array(type, bytes));
  }

  Operand partner(TensorType type) {
    if (dice_.one_in(5)) return is_integer(type.dtype) ? Operand(3) : Operand(0.3);
    const BufferId other = dice_.recent(live_);
    if (graph.type(other).dtype == type.dtype &&
        ops::broadcast_shapes(graph.type(other).shape, type.shape) == type.shape) {
      return other;
    }
    for (std::int64_t& extent : type.shape) extent = dice_.one_in(2) ? 1 : extent;
    return dice_.one_in(2) ? input(type) : graph.op("neg", {input(type)});
  }

  // A number, or odd values, which no wrapping makes zero.
  Operand nonzero(BufferId x) {
    if (dice_.one_in(2)) return 3;
    return graph.op("add", {graph.op("mul", {input(graph.type(x)), 2}), 1});
  }

  OpSpec operation_on(BufferId x) {
    using Names = std::vector<const char*>;
    const TensorType type = graph.type(x);
    const std::int64_t kind = dice_.below(12);
    if (kind < 5) {
      OpSpec spec{.op = dice_.among(Names{"add", "sub", "mul", "div", "maximum", "minimum"}),
                  .in = {x, partner(type)}};
      if (dice_.one_in(2)) std::swap(spec.in[0], spec.in[1]);
      if (spec.op == "div" && is_integer(type.dtype)) spec.in = {x, nonzero(x)};
      return spec;
    }
    if (kind < 9) {
      Names names{"neg", "relu", "copy"};
      if (!is_integer(type.dtype)) {
        names.push_back("sqrt");
        if (!exact_) names.insert(names.end(), {"sigmoid", "tanh", "gelu", "exp", "log"});
      }
      return {.op = dice_.among(names), .in = {x}};
    }
    if (kind == 9) {  // With parts that differ, it is not fused.
      const BufferId nothing = graph.add_buffer({.type = {{0, type.shape[1]}, type.dtype}});
      return {.op = "concat", .in = {x, nothing}};
    }
    const std::string dtype(to_string(dice_.among(kAllTypes)));
    return {.op = "cast", .in = {x}, .fields = {{"dtype", dtype}}};
  }

  void add_halves(BufferId x) {
    const std::int64_t axis = dice_.below(2);
    const std::int64_t half = graph.type(x).shape[static_cast<std::size_t>(axis)] / 2;
    for (const std::int64_t start : {std::int64_t{0}, dice_.one_in(3) ? half / 2 : half}) {
      live_.push_back(
          graph.op("slice", {x}, {{"axis", axis}, {"start", start}, {"stop", start + half}}));
    }
  }

  void add_view(BufferId x) {
    TensorType type = graph.type(x);
    const bool reshapes = dice_.one_in(2) || type.shape[0] < 2;
    if (reshapes) std::swap(type.shape[0], type.shape[1]);
    if (!reshapes) --type.shape[0];
    const auto offset = static_cast<std::size_t>(reshapes ? 0 : dice_.below(2) * type.shape[1]);
    live_.push_back(graph.view(x, offset * size_of(type.dtype), type));
  }

  void add_task() {
    const BufferId x = dice_.recent(live_);
    if (dice_.one_in(12)) {
      add_halves(x);
    } else if (dice_.one_in(10)) {
      add_view(x);
    } else {
      add_operation(operation_on(x), dice_.one_in(2) ? x : dice_.among(live_));
    }
  }

  void add_operation(OpSpec spec, BufferId destination) {
    spec.notify = dice_.one_in(30);
    if (graph.task_count() != 0 && dice_.one_in(15)) {
      spec.after = {static_cast<TaskId>(dice_.below(static_cast<int>(graph.task_count())))};
    }
    if (dice_.one_in(3)) spec.out = {destination};
    try {
      live_.push_back(graph.writes(graph.add_op(spec)).front());
      live_.erase(std::remove(live_.begin(), live_.end() - 1, live_.back()), live_.end() - 1);
    } catch (const Error&) {
      // Only the destination may be refused: for its type, or for overlapping an input.
      if (spec.out.empty()) throw;
    }
  }

  Dice dice_;
  bool exact_;
  std::vector<BufferId> live_;
};

/// Functions that declare `a - b` on strided views of untyped buffers, as a framework's would.
/// Unfused, they run only on the CPU device.
class RandomViews {
 public:
  RandomViews(unsigned seed, std::int64_t rows)
      : dice_(seed), type_{{rows, 3, dice_.one_in(3) ? 7 : 8}} {
    const auto count = static_cast<std::int64_t>(type_.elements());
    for (unsigned i = 0; i < 2; ++i) {
      const BufferId buffer = graph.buffer({3 * count}, Random{seed + i});
      views_.emplace_back(buffer, any_view());
      graph.output(buffer);
    }
    while (graph.task_count() < 10) add_task();
    graph.output(views_.back().first, "last");
  }

  Graph graph;

 private:
  using View = std::pair<BufferId, Strided>;

  // Dense, with its dimensions in any order.
  Strided permuted() {
    std::array<std::size_t, 3> order{2, 1, 0};
    for (std::int64_t n = dice_.one_in(2) ? dice_.below(6) : 0; n > 0; --n) {
      std::ranges::next_permutation(order);
    }
    Strided view{.type = type_, .strides = Shape(3)};
    std::int64_t stride = 1;
    for (const std::size_t d : order)
      view.strides[d] = std::exchange(stride, stride * type_.shape[d]);
    return view;
  }

  Strided any_view() {
    Strided view = permuted();
    view.offset = dice_.among(Shape{0, 0, 0, 1, 8});
    const std::int64_t gaps = dice_.below(6);
    for (std::int64_t& stride : view.strides) {
      if (gaps == 0 || (gaps == 1 && stride != 1)) stride *= 2;
    }
    return view;
  }

  View operand(std::size_t position) {
    View view = dice_.recent(views_);
    if (dice_.one_in(4)) view.second = is_input(view.first) ? any_view() : permuted();
    if (dice_.one_in(6)) view.second.strides[static_cast<std::size_t>(dice_.below(3))] = 0;
    view.second.buffer = position;
    return view;
  }

  static bool is_input(BufferId id) { return index_of(id) < 2; }

  void add_task() {
    const View a = operand(0);
    const View b = operand(1);
    View out = dice_.recent(views_);
    if (dice_.one_in(4) && is_input(out.first)) out.second = any_view();
    const auto races = [&](const View& in) {
      return in.first == out.first &&
             (in.second.offset != out.second.offset || in.second.strides != out.second.strides);
    };
    std::vector<BufferId> reads{a.first, b.first, out.first};
    if (races(a) || races(b) || dice_.one_in(2)) {
      const TensorType bytes{{static_cast<std::int64_t>(type_.size_bytes())}, DType::kUInt8};
      out = {graph.add_buffer({.type = bytes, .contents = Temporary{}}), permuted()};
      reads.pop_back();
    }
    Pointwise formula(out.second);
    formula.apply("sub", DType::kFloat32, {formula.read(a.second), formula.read(b.second)});
    graph.add_task({.reads = reads, .writes = {out.first}, .pointwise = formula},
                   [views = std::array{a.second, b.second, out.second}](const TaskContext& task) {
                     task.stream.enqueue([views, x = task.in<float>(0), y = task.in<float>(1),
                                          z = task.out<float>()] { subtract(views, x, y, z); });
                   });
    views_.push_back(out);
  }

  static void subtract(const std::array<Strided, 3>& views, const float* x, const float* y,
                       float* z) {
    const std::int64_t columns = views[0].type.shape[2];
    for (std::int64_t i = 0, count = views[0].type.shape[0] * 3 * columns; i < count; ++i) {
      const auto at = [&](const Strided& view) {
        return view.offset + i / columns / 3 * view.strides[0] + i / columns % 3 * view.strides[1] +
               i % columns * view.strides[2];
      };
      z[at(views[2])] = x[at(views[0])] - y[at(views[1])];
    }
  }

  Dice dice_;
  TensorType type_;
  std::vector<View> views_;
};

/// Any NaN equals any other, and all else goes by its bits.
inline void expect_same(const JobResult& found, const JobResult& wanted) {
  for (const NamedArray& output : wanted.outputs) {
    const Array& array = found.output(output.name);
    if (std::ranges::equal(array.bytes(), output.array.bytes())) continue;
    const std::size_t size = size_of(array.type().dtype);
    for (std::size_t i = 0; i < array.type().elements(); ++i) {
      if (std::memcmp(&array.bytes()[i * size], &output.array.bytes()[i * size], size) == 0)
        continue;
      ASSERT_TRUE(std::isnan(array.at(i)) && std::isnan(output.array.at(i)))
          << output.name << "[" << i << "] is " << array.at(i) << ", not " << output.array.at(i);
    }
  }
}

/// Products, reductions and differences of small square matrices, many of them made more than once,
/// with overwriting, views and orders in between.
class RandomRepeats {
 public:
  explicit RandomRepeats(unsigned seed) : dice_(seed) {
    // No pass changes the order of a sum in float64.
    for (unsigned i = 0; i < 2; ++i) {
      live_.push_back(
          graph.add_buffer({.type = {{8, 8}, DType::kFloat64}, .contents = Random{seed + i, 0.3}}));
    }
    while (graph.task_count() < 24) add_task();
    graph.output(graph.op("concat", {live_.end() - 6, live_.end()}));
    for (const BufferId id : live_) {
      if (dice_.one_in(6)) graph.output(id);
    }
  }

  Graph graph;

 private:
  OpSpec new_operation() {
    const BufferId x = dice_.recent(live_);
    switch (dice_.below(4)) {
      case 0:
        return {.op = "softmax", .in = {x}, .fields = {{"axis", dice_.below(2)}}};
      case 1:
        return {.op = "sub", .in = {x, dice_.among(live_)}};
      default:
        return {.op = "matmul",
                .in = {x, dice_.among(live_)},
                .fields = {{"transpose_b", dice_.one_in(2)}}};
    }
  }

  void add_task() {
    if (dice_.one_in(10)) {
      const BufferId x = dice_.among(live_);
      graph.add_op({.op = "neg", .in = {x}, .out = {x}});
      return;
    }
    OpSpec spec = !made_.empty() && dice_.one_in(2) ? dice_.recent(made_) : new_operation();
    made_.push_back(spec);
    spec.notify = dice_.one_in(30);
    if (graph.task_count() != 0 && dice_.one_in(15)) {
      spec.after = {static_cast<TaskId>(dice_.below(static_cast<int>(graph.task_count())))};
    }
    const BufferId result = graph.writes(graph.add_op(spec)).front();
    live_.push_back(dice_.one_in(5) ? graph.view(result, 0, graph.type(result)) : result);
  }

  Dice dice_;
  std::vector<BufferId> live_;
  std::vector<OpSpec> made_;
};

/// With these many rows, a kernel's threads take a point each; and several.
inline constexpr std::int64_t kFewRows = 26;
inline constexpr std::int64_t kManyRows = 3202;

/// An LSTM, written out operation by operation.
inline Graph lstm(int steps, std::int64_t batch, std::int64_t size) {
  Graph graph;
  const BufferId xs = graph.buffer({steps * batch, size}, Random{1});
  const BufferId weights = graph.buffer({size, 4 * size}, Random{2, 0.1});
  BufferId h = graph.buffer({batch, size});
  BufferId c = h;
  for (int step = 0; step < steps; ++step) {
    const BufferId x =
        graph.op("slice", {xs}, {{"start", step * batch}, {"stop", (step + 1) * batch}});
    const BufferId gates =
        graph.op("add", {graph.op("matmul", {h, weights}), graph.op("matmul", {x, weights})});
    const auto gate = [&](int n, const char* activation) {
      return graph.op(activation,
                      {graph.op("slice", {gates},
                                {{"axis", 1}, {"start", n * size}, {"stop", (n + 1) * size}})});
    };
    const std::array g{gate(0, "sigmoid"), gate(1, "sigmoid"), gate(2, "tanh"), gate(3, "sigmoid")};
    c = graph.op("add", {graph.op("mul", {g[1], c}), graph.op("mul", {g[0], g[2]})});
    h = graph.op("mul", {g[3], graph.op("tanh", {c})});
  }
  graph.output(h, "h");
  return graph;
}

}  // namespace launcher::testing
