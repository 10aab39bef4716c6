// Generated products and rows, of any size, stride and alignment, against sums in float64.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "launcher/plan.hpp"
#include "passes/random_graphs.hpp"
#include "support/devices.hpp"

namespace launcher::testing {
namespace {

using Point = std::vector<std::int64_t>;
using Reduce = means::Reduction::Kind;

template <typename Visit>
void for_each_point(const Shape& shape, const Visit& visit) {
  Point point(shape.size());
  for (std::size_t left = TensorType{shape}.elements(); left != 0; --left) {
    visit(point);
    for (std::size_t d = shape.size(); d-- > 0;) {
      if (++point[d] != shape[d]) break;
      point[d] = 0;
    }
  }
}

std::size_t place_of(const Strided& array, const Point& point) {
  return std::inner_product(point.begin(), point.end(), array.strides.begin(), array.offset);
}

// One task, which has nothing but its meaning.
class Case {
 public:
  explicit Case(unsigned seed) : dice(seed) {}

  std::int64_t extent(std::int64_t most) {
    const std::int64_t size =
        1 + dice.below(dice.one_in(3) ? most : std::min<std::int64_t>(most, 20));
    return dice.one_in(3) ? size : (size + 7) / 8 * 8;
  }

  /// Its dimensions lie in any order, perhaps with gaps.
  Strided array(const Shape& shape) {
    Strided made{.type = {shape, dtype}, .offset = dice.one_in(5) ? dice.below(9) : 0};
    made.strides.resize(shape.size());
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (shape.size() > 1 && dice.one_in(2))
      std::swap(order[0], order[1 + dice.below(std::ssize(shape) - 1)]);
    size_ = dice.one_in(10) ? 2 : 1;
    for (const std::size_t d : order) {
      made.strides[d] = size_;
      size_ *= shape[d] + (dice.one_in(6) ? dice.below(9) : 0);
    }
    size_ += made.offset;
    return made;
  }

  Strided input(const Shape& shape) {
    Strided made = array(shape);
    Values values(static_cast<std::size_t>(size_));
    for (double& value : values) value = static_cast<double>(dice.below(33) - 16) / 8;
    made.buffer = inputs_.size();
    inputs_.push_back(array_of({{size_}, dtype}, values));
    return made;
  }

  [[nodiscard]] double at(const Strided& array, const Point& point) const {
    return inputs_[array.buffer].at(place_of(array, point));
  }

  /// `output` is the last array made.
  template <typename Wanted>
  void expect(Launcher& launcher, const Meaning& meaning, const Strided& output,
              const Wanted& wanted) {
    Graph graph;
    TaskSpec spec{.traits = {.replayable = true}, .meaning = meaning};
    std::vector<std::shared_ptr<void>> memory;
    Graph uploads;
    for (const Array& values : inputs_) {
      // The caller's memory need not be aligned to more than its elements.
      const std::size_t skipped = dice.one_in(8) ? size_of(dtype) : 0;
      auto* start = static_cast<std::byte*>(
          memory.emplace_back(launcher.allocate(values.bytes().size() + skipped)).get());
      const BufferSpec outside{.type = values.type(), .contents = External{start + skipped}};
      uploads.add_op(
          {.op = "copy", .in = {uploads.buffer(values)}, .out = {uploads.add_buffer(outside)}});
      const BufferId given = graph.add_buffer(outside);
      spec.reads.push_back(
          dice.one_in(3) ? graph.op("concat", {given, graph.add_buffer({.type = {{0}, dtype}})})
                         : given);
    }
    spec.writes = {graph.add_buffer({.type = {{size_}, dtype}, .contents = Fill{kUntouched}})};
    graph.output(spec.writes[0], "y");
    graph.add_task(spec,
                   [](const TaskContext&) { throw std::runtime_error("it was not replaced"); });
    if (describe_fusion(graph).groups.empty()) {
      ++left_to_libraries;
      return;
    }
    graph.set_hooks({.has_siblings = dice.one_in(2)});
    launcher.run(uploads, {.mode = Mode::kSerial});
    const Array found =
        launcher.run(graph, {.mode = Mode::kReplay, .fusion = Fusion::kOn}).output("y");

    Values all(static_cast<std::size_t>(size_), kUntouched);
    for_each_point(output.type.shape,
                   [&](const Point& point) { all[place_of(output, point)] = wanted(point); });
    const double share = dtype == DType::kFloat32 ? 2e-5 : 8e-3;
    for (std::size_t i = 0; i < all.size(); ++i) {
      ASSERT_NEAR(found.at(i), all[i], share * (std::abs(all[i]) + 0.1)) << "at " << i;
    }
  }

  /// The input's values along `axes`, through a point.
  [[nodiscard]] Values row(const Strided& input, const std::vector<std::size_t>& axes,
                           Point point) const {
    Shape shape;
    for (const std::size_t axis : axes) shape.push_back(input.type.shape[axis]);
    Values values;
    for_each_point(shape, [&](const Point& within) {
      for (std::size_t i = 0; i < axes.size(); ++i) point[axes[i]] = within[i];
      values.push_back(at(input, point));
    });
    return values;
  }

  static inline unsigned left_to_libraries = 0;
  Dice dice;
  DType dtype =
      dice.among(std::array{DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16});

 private:
  static constexpr double kUntouched = 96;

  std::int64_t size_ = 1;
  std::vector<Array> inputs_;
};

double mean_of(const Values& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

class StridedSums : public OnEachDevice {
 protected:
  void TearDown() override { EXPECT_LT(std::exchange(Case::left_to_libraries, 0), seeds() / 8); }

  // Each case costs a GPU a compilation.
  static unsigned seeds() { return on_gpu() ? 50 : 80; }
};
LAUNCHER_ON_EACH_DEVICE(StridedSums);

TEST_P(StridedSums, Products) {
  for (unsigned seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Case one(seed);
    const std::int64_t batches = one.dice.one_in(3) ? 3 : 1;
    const std::int64_t rows = one.dice.one_in(5) ? 1 : one.extent(70);
    const std::int64_t depth = one.extent(600);
    const std::int64_t columns = one.dice.one_in(8) ? 1 : one.extent(100);
    means::Product product{one.input({batches, rows, depth}), one.input({batches, depth, columns})};
    if (one.dice.one_in(4)) product.b.strides[0] = 0;
    if (one.dice.one_in(2)) {
      product.addend = one.input({batches, rows, columns});
      product.scale = 0.5;
      product.addend_scale = -2;
    }
    // These values have few enough bits to stay the same.
    product.may_use_tf32 = one.dice.one_in(3);
    product.output = one.array({batches, rows, columns});
    one.expect(launcher(), product, product.output, [&](const Point& at) {
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        sum += one.at(product.a, {at[0], at[1], k}) * one.at(product.b, {at[0], k, at[2]});
      }
      return product.addend ? (0.5 * sum) - (2 * one.at(*product.addend, at)) : sum;
    });
  }
}

TEST_P(StridedSums, Convolutions) {
  for (unsigned seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Case one(seed);
    const std::int64_t groups = one.dice.one_in(2) ? 1 : 2 + one.dice.below(6);
    const bool is_depthwise = groups > 1 && one.dice.one_in(2);
    const Shape sizes{groups * (is_depthwise ? 1 : one.extent(12)),
                      is_depthwise ? 1 : one.extent(12), one.dice.among(Shape{1, 1, 3, 7}),
                      one.dice.among(Shape{1, 1, 3, 7})};
    means::Convolution conv{.may_use_tf32 = one.dice.one_in(2)};
    Shape image{1 + one.dice.below(2), groups * sizes[1]};
    Shape result{image[0], sizes[0]};
    for (std::size_t axis = 0; axis < 2; ++axis) {
      conv.steps[axis] = one.dice.among(Shape{1, 1, 2});
      conv.padding[axis] = one.dice.among(Shape{0, sizes[2 + axis] / 2, sizes[2 + axis] / 2, 2});
      conv.dilations[axis] = one.dice.among(Shape{1, 1, 2});
      const std::int64_t reach = (sizes[2 + axis] - 1) * conv.dilations[axis];
      image.push_back(reach + one.extent(8));
      result.push_back(((image.back() + (2 * conv.padding[axis]) - reach - 1) / conv.steps[axis]) +
                       1);
    }
    conv.input = one.input(image);
    conv.weights = one.input({static_cast<std::int64_t>(TensorType{sizes}.elements()) * 2});
    conv.weights.type.shape = sizes;
    conv.weights.strides = ops::dense_strides(sizes);
    if (one.dice.one_in(2)) conv.bias = one.input(result);
    conv.output = one.array(result);
    one.expect(launcher(), conv, conv.output, [&](const Point& at) {
      double sum = conv.bias ? one.at(*conv.bias, at) : 0;
      for_each_point({sizes[1], sizes[2], sizes[3]}, [&](const Point& tap) {
        Point from{at[0], (at[1] / (sizes[0] / groups) * sizes[1]) + tap[0]};
        for (std::size_t axis = 0; axis < 2; ++axis) {
          from.push_back((at[2 + axis] * conv.steps[axis]) - conv.padding[axis] +
                         (tap[1 + axis] * conv.dilations[axis]));
          if (from.back() < 0 || from.back() >= image[2 + axis]) return;
        }
        sum += one.at(conv.input, from) * one.at(conv.weights, {at[1], tap[0], tap[1], tap[2]});
      });
      return sum;
    });
  }
}

TEST_P(StridedSums, Reductions) {
  for (unsigned seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Case one(seed);
    Shape kept{one.extent(5), one.extent(40)};
    Shape shape = kept;
    const std::int64_t axis = one.dice.below(3);
    shape.insert(shape.begin() + axis, 1 + one.extent(2000));
    const auto kind =
        one.dice.among(std::array{Reduce::kSum, Reduce::kMean, Reduce::kMax, Reduce::kMin});
    const means::Reduction reduction{
        kind, one.input(shape), {static_cast<std::size_t>(axis)}, one.array(kept)};
    one.expect(launcher(), reduction, reduction.output, [&](Point at) {
      at.insert(at.begin() + axis, 0);
      const Values row = one.row(reduction.input, reduction.axes, at);
      if (kind == Reduce::kMax) return std::ranges::max(row);
      if (kind == Reduce::kMin) return std::ranges::min(row);
      return kind == Reduce::kMean ? mean_of(row) : std::reduce(row.begin(), row.end());
    });
  }
}

TEST_P(StridedSums, SoftmaxAndNorms) {
  for (unsigned seed = 0; seed < seeds() / 2 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Case one(seed);
    const Shape shape{1 + one.dice.below(3), 2 + one.dice.below(9), 1 + one.extent(70)};
    using Axes = std::vector<std::size_t>;
    const Axes axes = one.dice.among(std::vector<Axes>{{2}, {1}, {1, 2}, {0, 2}});
    const Strided input = one.input(shape);
    if (seed % 3 == 0) {
      const Reduce kind = seed % 2 == 0 ? Reduce::kSoftmax : Reduce::kLogSoftmax;
      const means::Reduction softmax{kind, input, axes, one.array(shape)};
      one.expect(launcher(), softmax, softmax.output, [&](const Point& at) {
        double total = 0;
        for (const double value : one.row(input, axes, at)) total += std::exp(value);
        const double share = std::exp(one.at(input, at)) / total;
        return kind == Reduce::kSoftmax ? share : std::log(share);
      });
      continue;
    }
    means::Normalization norm{.input = input,
                              .axes = axes,
                              .eps = 0.01,
                              .is_centered = seed % 3 == 1,
                              .scale = one.input(shape),
                              .shift = one.input(shape)};
    norm.output = one.array(shape);
    one.expect(launcher(), norm, norm.output, [&](const Point& at) {
      Values row = one.row(input, axes, at);
      const double mean = norm.is_centered ? mean_of(row) : 0;
      for (double& value : row) value = (value - mean) * (value - mean);
      const double standard = (one.at(input, at) - mean) / std::sqrt(mean_of(row) + norm.eps);
      return (standard * one.at(*norm.scale, at)) + one.at(*norm.shift, at);
    });
  }
}

TEST_P(StridedSums, LongRows) {
  const std::vector<Shape> shapes{{1, 4097},    {16, 8192},  {70, 9001},  {150, 5000},
                                  {3, 32768},   {2, 32769},  {1, 50'257}, {70, 33'000},
                                  {2, 151'936}, {1, 262'144}};
  for (unsigned seed = 0; seed < 2 * shapes.size() && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Case one(seed);
    const Shape& shape = shapes[seed / 2];
    // Its elements are neighbours, or a block would take several rows side by side.
    const auto in_rows = [&](Strided flat) {
      flat.type.shape = shape;
      flat.strides = {flat.strides[0] * shape[1], flat.strides[0]};
      return flat;
    };
    const Strided input = in_rows(one.input({shape[0] * shape[1]}));
    const Strided output = in_rows(one.array({shape[0] * shape[1]}));
    Values means;
    Values variances;
    Values totals;
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      const Values values = one.row(input, {1}, {row, 0});
      const double mean = means.emplace_back(mean_of(values));
      double& variance = variances.emplace_back();
      double& total = totals.emplace_back();
      for (const double value : values) {
        variance += (value - mean) * (value - mean) / static_cast<double>(shape[1]);
        total += std::exp(value);
      }
    }
    if (seed % 2 == 0) {
      one.expect(launcher(), means::Reduction{Reduce::kLogSoftmax, input, {1}, output}, output,
                 [&](const Point& at) { return one.at(input, at) - std::log(totals[at[0]]); });
    } else {
      one.expect(launcher(), means::Normalization{input, {1}, output, 0.01}, output,
                 [&](const Point& at) {
                   return (one.at(input, at) - means[at[0]]) / std::sqrt(variances[at[0]] + 0.01);
                 });
    }
  }
  EXPECT_EQ(Case::left_to_libraries, 0U);
}

using Norms = OnEachDevice;
LAUNCHER_ON_EACH_DEVICE(Norms);

TEST_P(Norms, OfEqualValuesAreZeroWithATinyEpsilon) {
  Graph graph;
  const BufferId rows =
      graph.op("mul", {graph.buffer({64, 768}, Fill{1}), graph.buffer({64, 1}, Random{1, 3})});
  graph.output(graph.op("layer_norm", {rows}, {{"eps", 1e-12}}), "y");
  for (const Fusion fusion : {Fusion::kOff, Fusion::kOn}) {
    EXPECT_THAT(launcher().run(graph, {.fusion = fusion}).output("y").values<float>(),
                ::testing::Each(0));
  }
}

}  // namespace
}  // namespace launcher::testing
