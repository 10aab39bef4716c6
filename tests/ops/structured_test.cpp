// The operations in which an output element depends on others' places: reductions, softmax,
// concat, slice and matmul.
#include <gmock/gmock.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/cases.hpp"
#include "support/devices.hpp"

namespace launcher::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Shapes [outer, length, inner] that reach each way of sharing an axis among GPU threads.
std::vector<Shape> axis_shapes() {
  return {{1, 1, 1},  {700, 1, 1}, {300, 3, 1}, {33, 100, 1},  {3, 1029, 1}, {2, 150'001, 1},
          {5, 1, 37}, {40, 7, 3},  {3, 50, 64}, {2, 300, 131}, {1, 9001, 5}, {0, 4, 3}};
}

// Calls visit(values along the middle axis, index of the first, stride), in the order of the
// result.
template <typename Visitor>
void for_each_line(const Values& values, const Shape& shape, const Visitor& visit) {
  const auto length = static_cast<std::size_t>(shape[1]);
  const auto inner = static_cast<std::size_t>(shape[2]);
  for (std::size_t start = 0; start < values.size(); start += length * inner) {
    for (std::size_t first = start; first < start + inner; ++first) {
      Values line(length);
      for (std::size_t i = 0; i < length; ++i) line[i] = values[first + i * inner];
      visit(line, first, inner);
    }
  }
}

class Structured : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(Structured);

TEST_P(Structured, ReductionsMatchPlainLoops) {
  Cases cases;
  for (const Shape& shape : axis_shapes()) {
    for (const DType dtype : kAllTypes) {
      const bool bytes = dtype == DType::kUInt8;
      const Values x = bytes ? scattered(shape, 0, 250) : scattered(shape, -20, 20);
      Values sums;
      Values means;
      Values peaks;
      for_each_line(x, shape, [&](const Values& line, std::size_t, std::size_t) {
        const double sum = std::accumulate(line.begin(), line.end(), 0.0);
        sums.push_back(sum);
        means.push_back(sum / static_cast<double>(line.size()));
        peaks.push_back(std::ranges::max(line));
      });
      for (const bool unaligned : {false, true}) {
        const BufferId in = cases.input({shape, dtype}, x, unaligned);
        const auto reduce = [&](const char* op) {
          return cases.add({.op = op, .in = {in}, .fields = {{"axis", unaligned ? -2 : 1}}},
                           {{shape[0], shape[2]}, dtype}, unaligned);
        };
        if (!bytes) cases.expect(reduce("sum"), sums, epsilon(dtype));
        cases.expect(reduce("max"), peaks);
        if (epsilon(dtype) != 0) cases.expect(reduce("mean"), means, epsilon(dtype), 1e-3);
      }
    }
  }
  cases.check(launcher());
}

TEST_P(Structured, SumsOfBytesThatFitAreExact) {
  Cases cases;
  for (const Shape& shape : axis_shapes()) {
    Values x(TensorType{shape}.elements());
    Values sums;
    for_each_line(x, shape, [&](const Values& line, std::size_t first, std::size_t inner) {
      double sum = 0;
      for (std::size_t i = first % 3; i < line.size(); i += line.size() / 20 + 1) {
        sum += x[first + i * inner] = static_cast<double>((first + i) % 11);
      }
      sums.push_back(sum);
    });
    for (const bool unaligned : {false, true}) {
      const BufferId in = cases.input({shape, DType::kUInt8}, x, unaligned);
      cases.expect(cases.add({.op = "sum", .in = {in}, .fields = {{"axis", 1}}},
                             {{shape[0], shape[2]}, DType::kUInt8}, unaligned),
                   sums);
    }
  }
  cases.check(launcher());
}

template <typename T>
void expect_overflow_to_fail_only_its_run(Launcher& launcher, const Shape& shape) {
  const TensorType type{shape, dtype_of<T>()};
  SCOPED_TRACE(to_string(type));
  Graph graph;
  const BufferId x = graph.add_buffer({.type = type});
  graph.add_op({.op = "sum", .in = {x}, .out = {std::string("n")}, .fields = {{"axis", 0}}});
  graph.output(graph.op("neg", {graph.op("neg", {*graph.find_buffer("n")})}), "y");
  const Program program = launcher.prepare(graph);
  // The last column has these at its start, middle and end.
  const auto run = [&](RunOptions options, T first, T middle, T last) {
    const auto inner = static_cast<std::size_t>(shape[1]);
    std::vector<T> values(type.elements());
    values[inner - 1] = first;
    values[static_cast<std::size_t>(shape[0] / 2 + 1) * inner - 1] = middle;
    values.back() = last;
    options.inputs = {{x, Array(shape, values)}};
    return launcher.submit(program, options).wait();
  };
  using Limits = std::numeric_limits<T>;
  for (const RunOptions& options :
       {RunOptions{Mode::kThreads}, RunOptions{Mode::kReplay}, RunOptions{.fusion = Fusion::kOn}}) {
    const JobResult past = run(options, Limits::max(), 0, 1);
    ASSERT_EQ(past.state, JobState::kFailed);
    EXPECT_THAT(past.error->what(),
                ::testing::HasSubstr(fmt::format(R"("n" does not fit in {}; "cast" its input)",
                                                 to_string(type.dtype))));
    EXPECT_EQ(run(options, Limits::max() - 1, 0, 1).output("y").template values<T>().back(),
              Limits::max());
    if constexpr (Limits::is_signed) {
      EXPECT_EQ(run(options, Limits::min(), -1, 0).state, JobState::kFailed);
      EXPECT_EQ(run(options, Limits::max(), Limits::max(), Limits::min())
                    .output("y")
                    .template values<T>()
                    .back(),
                Limits::max() - 1);
    }
  }
}

TEST_P(Structured, AnIntegerSumThatDoesNotFitFailsItsJob) {
  for (const Shape& shape : {Shape{5, 1}, Shape{300'001, 1}, Shape{3, 70}, Shape{20'001, 19}}) {
    expect_overflow_to_fail_only_its_run<std::uint8_t>(launcher(), shape);
    expect_overflow_to_fail_only_its_run<std::int32_t>(launcher(), shape);
    expect_overflow_to_fail_only_its_run<std::int64_t>(launcher(), shape);
  }
}

TEST_P(Structured, ReductionsHandleTheEdges) {
  Cases cases;
  Graph& graph = cases.graph;
  const BufferId empty = graph.buffer({0, 2});
  cases.expect(graph.op("sum", {empty}), {0});
  cases.expect(graph.op("sum", {empty}, {{"axis", 0}}), {0, 0});
  cases.expect(graph.op("mean", {empty}), {kNan});
  cases.expect(graph.op("sum", {graph.buffer({}, Fill{4})}), {4});
  cases.expect(graph.op("max", {cases.input({{2, 2}, DType::kInt32}, {-5, -3, -9, -4})}), {-3});
  cases.expect(graph.op("max", {cases.input({{2}}, {-kInfinity, -kInfinity})}), {-kInfinity});
  // Past 2^24, adding ones in float32 one at a time changes nothing.
  cases.expect(graph.op("sum", {graph.buffer({20'000'000}, Fill{1})}), {20e6});
  const BufferId halves =
      graph.add_buffer({.type = {{100'000}, DType::kFloat16}, .contents = Fill{1000}});
  cases.expect(graph.op("mean", {halves}), {1000});
  cases.check(launcher());
}

TEST_P(Structured, SumsAreTheSameOnEveryRun) {
  Graph graph;
  graph.output(graph.op("sum", {graph.buffer({3'000'001}, Random{1})}), "sum");
  const double first = launcher().run(graph).output("sum").at(0);
  for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
    EXPECT_EQ(launcher().run(graph, {.mode = mode}).output("sum").at(0), first);
  }
}

TEST_P(Structured, SoftmaxMatchesPlainLoops) {
  Cases cases;
  for (const Shape& shape : axis_shapes()) {
    Values x = scattered(shape, 100, 106);
    // A masked stretch that covers whole segments of a long axis.
    if (shape[1] > 1000) std::fill_n(x.begin(), x.size() / 7, -kInfinity);
    Values expected(x.size());
    for_each_line(x, shape, [&](Values line, std::size_t first, std::size_t stride) {
      for (double& value : line) value = std::exp(value);
      const auto total = static_cast<double>(std::accumulate(line.begin(), line.end(), 0.0L));
      for (std::size_t i = 0; i < line.size(); ++i) expected[first + i * stride] = line[i] / total;
    });
    for (const DType dtype : kFloatTypes) {
      const double relative = std::max(tolerance(dtype), 1e-11);
      const double floor = dtype == DType::kFloat16 ? 0x1p-14 : 0;
      const BufferId fresh =
          cases.graph.op("softmax", {cases.input({shape, dtype}, x)}, {{"axis", 1}});
      cases.expect(fresh, expected, relative, floor);
      const BufferId view = cases.input({shape, dtype}, x, true);
      cases.graph.add_op({.op = "softmax", .in = {view}, .out = {view}, .fields = {{"axis", -2}}});
      cases.expect(view, expected, relative, floor);
    }
  }
  const BufferId rows = cases.input({{3, 2}}, {5, 5, -kInfinity, -kInfinity, kNan, 1});
  cases.expect(cases.graph.op("softmax", {rows}), {0.5, 0.5, kNan, kNan, kNan, kNan});
  cases.expect(cases.graph.op("softmax", {cases.graph.buffer({})}), {1});
  cases.check(launcher());
}

TEST_P(Structured, SlicesConcatenateBackToTheWhole) {
  const Shape shape{45, 45, 45};
  const Values x = scattered(shape, 0, 255);
  const std::vector<std::int64_t> cuts{0, 16, 16, 17, 20, 21, 22, 24, 25, 32, 33, 40, 45};
  Cases cases;
  for (const DType dtype : {DType::kUInt8, DType::kBFloat16, DType::kFloat32, DType::kInt64}) {
    for (const int axis : {0, 1, -1}) {
      const bool unaligned = axis == 1;
      const BufferId whole = cases.input({shape, dtype}, x, unaligned);
      OpSpec concat{.op = "concat", .fields = {{"axis", axis}}};
      for (std::size_t i = 1; i < cuts.size(); ++i) {
        concat.in.emplace_back(cases.graph.op(
            "slice", {whole}, {{"axis", axis}, {"start", cuts[i - 1]}, {"stop", cuts[i]}}));
      }
      cases.expect(cases.add(concat, {shape, dtype}, unaligned), x);
    }
  }
  Graph& graph = cases.graph;
  const BufferId small = cases.input({{2, 3}}, {1, 2, 3, 4, 5, 6});
  const BufferId tail = graph.op("slice", {small}, {{"axis", 1}, {"start", -2}});
  cases.expect(tail, {2, 3, 5, 6});
  cases.expect(graph.op("slice", {small}, {{"stop", -1}}), {1, 2, 3});
  cases.expect(graph.op("concat", {tail, small}, {{"axis", 1}}), {2, 3, 1, 2, 3, 5, 6, 4, 5, 6});
  graph.add_op({.op = "concat", .in = {small}, .out = {small}});
  cases.expect(small, {1, 2, 3, 4, 5, 6});
  cases.check(launcher());
}

struct Product {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool transpose_a = false;
  bool transpose_b = false;
};

Values multiplied(const Product& p, const Values& a, const Values& b, Values sum) {
  const auto at = [](const Values& x, std::int64_t index) {
    return x[static_cast<std::size_t>(index)];
  };
  for (std::size_t out = 0; out < sum.size(); ++out) {
    const std::int64_t i = static_cast<std::int64_t>(out) / p.n;
    const std::int64_t j = static_cast<std::int64_t>(out) % p.n;
    for (std::int64_t l = 0; l < p.k; ++l) {
      sum[out] += at(a, p.transpose_a ? l * p.m + i : i * p.k + l) *
                  at(b, p.transpose_b ? j * p.k + l : l * p.n + j);
    }
  }
  return sum;
}

void add_product(Cases& cases, const Product& p, const std::optional<Shape>& bias) {
  const Shape a_shape = p.transpose_a ? Shape{p.k, p.m} : Shape{p.m, p.k};
  const Shape b_shape = p.transpose_b ? Shape{p.n, p.k} : Shape{p.k, p.n};
  const Values a = scattered(a_shape, -3, 3);
  const Values b = scattered(b_shape, -3, 3, 2);
  const Values c = bias ? scattered(*bias, -9, 9, 3) : Values{0};
  const Values expected = multiplied(p, a, b, broadcast(c, bias.value_or(Shape{}), {p.m, p.n}));
  for (const DType dtype : kFloatTypes) {
    for (const bool unaligned : {false, true}) {
      OpSpec spec{.op = "matmul",
                  .in = {cases.input({a_shape, dtype}, a, unaligned),
                         cases.input({b_shape, dtype}, b, unaligned)},
                  .fields = {{"transpose_a", p.transpose_a}, {"transpose_b", p.transpose_b}}};
      if (bias) spec.in.emplace_back(cases.input({*bias, dtype}, c, unaligned));
      cases.expect(cases.add(spec, {{p.m, p.n}, dtype}, unaligned), expected, epsilon(dtype));
    }
  }
}

TEST_P(Structured, MatmulMatchesPlainLoops) {
  const std::vector<Product> products{{32, 64, 48},    {32, 64, 48, false, true},
                                      {5, 7, 3, true}, {17, 9, 33, true, true},
                                      {1, 1, 1},       {1, 24, 40},
                                      {24, 1, 40},     {8, 8, 4096},
                                      {3, 4, 0},       {0, 4, 3}};
  Cases cases;
  for (const Product& p : products) {
    add_product(cases, p, std::nullopt);
    add_product(cases, p, Shape{p.n});
  }
  for (const Shape& bias : {Shape{}, Shape{1}, Shape{1, 24}, Shape{16, 1}, Shape{16, 24}}) {
    add_product(cases, {16, 24, 8}, bias);
  }
  cases.check(launcher());
}

TEST_P(Structured, MatmulMayOverwriteAnyInput) {
  const Shape shape{72, 72};
  const std::array inputs{scattered(shape, -3, 3), scattered(shape, -3, 3, 2),
                          scattered(shape, -3, 3, 3)};
  const Values expected = multiplied({72, 72, 72}, inputs[0], inputs[1], inputs[2]);
  Cases cases;
  for (std::size_t target = 0; target < inputs.size(); ++target) {
    std::vector<BufferId> in;
    in.reserve(inputs.size());
    for (const Values& values : inputs) in.push_back(cases.input({shape}, values));
    cases.graph.add_op({.op = "matmul", .in = {in[0], in[1], in[2]}, .out = {in[target]}});
    cases.expect(in[target], expected);
  }
  cases.check(launcher());
}

TEST_P(Structured, MatmulKeepsFullFloat32Precision) {
  constexpr double kBeyondTf32 = 1 + 0x1p-14;
  Cases cases;
  Graph& graph = cases.graph;
  const BufferId a = graph.buffer({256, 256}, Fill{kBeyondTf32});
  cases.expect(graph.op("matmul", {a, graph.buffer({256, 256}, Fill{1})}),
               Values(std::size_t{256} * 256, 256 * kBeyondTf32));
  cases.check(launcher());
}

TEST_P(Structured, MatmulIndicesPassFourBillion) {
  if (!on_gpu()) GTEST_SKIP() << "9 GB is too much for the CPU device in a test";
  // Also more tiles than the second dimension of a grid holds.
  constexpr std::int64_t kRows = (std::int64_t{1} << 24U) + 8;
  Cases cases;
  Graph& graph = cases.graph;
  const auto ones = [&](Shape shape) {
    return graph.add_buffer({.type = {std::move(shape), DType::kFloat16}, .contents = Fill{1}});
  };
  const BufferId x = graph.op("matmul", {ones({kRows, 8}), ones({8, 256}), ones({256})});
  cases.expect(graph.op("max", {x}), {9});
  graph.add_op({.op = "neg", .in = {x}, .out = {x}});
  cases.expect(graph.op("max", {x}), {-9});
  cases.check(launcher(), {Mode::kThreads});
}

TEST_P(Structured, ParallelMatmulsOfOneShapeKeepTheirOwnBias) {
  constexpr int kSteps = 100;
  Cases cases;
  Graph& graph = cases.graph;
  Values identity(std::size_t{32} * 32);
  for (std::size_t i = 0; i < 32; ++i) identity[i * 33] = 1;
  const BufferId weight = cases.input({{32, 32}}, identity);
  for (int chain = 1; chain <= 8; ++chain) {
    const BufferId bias = graph.buffer({32}, Fill{chain});
    BufferId x = graph.buffer({8, 32});
    for (int step = 0; step < kSteps; ++step) x = graph.op("matmul", {x, weight, bias});
    cases.expect(x, Values(std::size_t{8} * 32, chain * kSteps));
  }
  cases.check(launcher(), {Mode::kSerial, Mode::kThreads, Mode::kReplay});
}

}  // namespace
}  // namespace launcher::testing
