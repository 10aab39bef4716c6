// Pointwise operations and declared contents.
#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "kernels/random.hpp"
#include "ops/cases.hpp"
#include "ops/contents.hpp"
#include "support/devices.hpp"

namespace launcher::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Pointwise : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(Pointwise);

TEST_P(Pointwise, UnaryOperationsMatchTheStandardLibrary) {
  const std::map<std::string, double (*)(double)> references{
      {"relu", [](double x) { return x < 0 ? 0 : x; }},
      {"sigmoid", [](double x) { return 0.5 + 0.5 * std::tanh(x / 2); }},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"gelu", [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }},
      {"exp", [](double x) { return std::exp(x); }},
      {"log", [](double x) { return std::log(x); }},
      {"sqrt", [](double x) { return std::sqrt(x); }},
      {"neg", [](double x) { return -x; }},
      {"copy", [](double x) { return x; }}};
  Values x = scattered({2051}, -64, 64);
  for (double& value : x) value /= 16;
  x[5] = kNan;
  x[6] = kInfinity;
  Cases cases;
  for (const auto& [op, reference] : references) {
    Values expected(x.size());
    std::ranges::transform(x, expected.begin(), reference);
    for (const DType dtype : kFloatTypes) {
      for (const bool unaligned : {false, true}) {
        const TensorType type{{2051}, dtype};
        const OpSpec spec{.op = op, .in = {cases.input(type, x, unaligned)}};
        cases.expect(cases.add(spec, type, unaligned), expected, tolerance(dtype));
      }
    }
  }
  cases.check(launcher());
}

TEST_P(Pointwise, BinaryOperationsWorkInEveryType) {
  const std::map<std::string, double (*)(double, double)> references{
      {"add", [](double a, double b) { return a + b; }},
      {"sub", [](double a, double b) { return a - b; }},
      {"mul", [](double a, double b) { return a * b; }},
      {"div", [](double a, double b) { return a / b; }},
      {"maximum", [](double a, double b) { return std::max(a, b); }},
      {"minimum", [](double a, double b) { return std::min(a, b); }}};
  const Shape shape{9, 35};
  const Values a = scattered(shape, 8, 15);
  const Values b = scattered(shape, 1, 8, 2);
  const Values row = scattered({35}, 1, 8, 3);
  Cases cases;
  for (const auto& entry : references) {
    for (const DType dtype : kAllTypes) {
      const auto add = [&](Operand left, const Values& x, Operand right, const Values& y) {
        Values expected(a.size());
        std::ranges::transform(x, y, expected.begin(), entry.second);
        for (double& value : expected) value = epsilon(dtype) == 0 ? std::trunc(value) : value;
        cases.expect(cases.graph.op(entry.first, {left, right}), expected, epsilon(dtype));
      };
      const BufferId left = cases.input({shape, dtype}, a);
      const BufferId right = cases.input({shape, dtype}, b);
      add(left, a, right, b);
      add(left, a, cases.input({{35}, dtype}, row), broadcast(row, {35}, shape));
      add(left, a, 3, Values(a.size(), 3));
      add(9.0, Values(a.size(), 9), right, b);
    }
  }
  cases.check(launcher());
}

TEST_P(Pointwise, BroadcastsAsNumPyDoes) {
  const std::vector<std::array<Shape, 3>> shapes{
      {{{}, {}, {}}},
      {{{1}, {1, 1}, {1, 1}}},
      {{{1029}, {}, {1029}}},
      {{{1}, {1029}, {1029}}},
      {{{5, 16, 32}, {16, 32}, {5, 16, 32}}},
      {{{37, 1}, {1, 48}, {37, 48}}},
      {{{300, 3}, {3}, {300, 3}}},
      {{{4, 1, 33}, {7, 1}, {4, 7, 33}}},
      {{{2, 1, 2, 1, 3, 1, 2, 1}, {1, 3, 1, 2, 1, 2, 1, 5}, {2, 3, 2, 2, 3, 2, 2, 5}}},
      {{{0, 4}, {4}, {0, 4}}},
      {{{3, 1}, {0}, {3, 0}}}};
  Cases cases;
  for (const auto& [left, right, out] : shapes) {
    const Values a = scattered(left, 100, 200);
    const Values b = scattered(right, 0, 100, 2);
    Values expected = broadcast(a, left, out);
    std::ranges::transform(expected, broadcast(b, right, out), expected.begin(), std::minus());
    for (const DType dtype : kAllTypes) {
      for (const bool unaligned : {false, true}) {
        const OpSpec spec{
            .op = "sub",
            .in = {cases.input({left, dtype}, a), cases.input({right, dtype}, b, unaligned)}};
        cases.expect(cases.add(spec, {out, dtype}, unaligned), expected);
      }
    }
  }
  cases.check(launcher());
}

TEST_P(Pointwise, IntegerEdgesAreDefined) {
  constexpr double kMin = INT32_MIN;
  constexpr double kMax = INT32_MAX;
  Cases cases;
  Graph& graph = cases.graph;
  const BufferId a = cases.input({{4}, DType::kInt32}, {kMin, kMax, -7, 7});
  const BufferId b = cases.input({{4}, DType::kInt32}, {-1, 2, 2, 8});
  cases.expect(graph.op("div", {a, b}), {kMin, 1073741823, -3, 0});
  cases.expect(graph.op("add", {a, b}), {kMax, kMin + 1, -5, 15});
  cases.expect(graph.op("mul", {a, b}), {kMin, -2, -14, 56});
  cases.expect(graph.op("neg", {a}), {kMin, -kMax, 7, -7});
  cases.expect(graph.op("relu", {a}), {0, kMax, 0, 7});
  const BufferId bytes = cases.input({{3}, DType::kUInt8}, {0, 200, 255});
  cases.expect(graph.op("add", {bytes, 100}), {100, 44, 99});
  cases.expect(graph.op("div", {bytes, 255}), {0, 0, 1});
  const BufferId wide = graph.buffer(Array({2}, std::vector<std::int64_t>{INT64_MIN, INT64_MAX}));
  cases.expect(graph.op("div", {wide, -1}), {-0x1p63, -0x1p63});
  cases.expect(graph.op("sub", {wide, INT64_MAX - 1}), {2, 1});
  cases.check(launcher());
}

std::vector<RunOptions> every_way_to_run() {
  std::vector<RunOptions> ways;
  for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
    for (const Fusion fusion : {Fusion::kOff, Fusion::kOn}) {
      ways.push_back({.mode = mode, .fusion = fusion});
    }
  }
  return ways;
}

std::string problem_of(const JobResult& result) {
  return result.state == JobState::kFailed && result.error ? result.error->what() : "none";
}

constexpr const char* kDivisionByZero =
    R"(task "share" failed: integer division by zero, which "d" holds; replace its zeros first, )"
    R"(or "cast" the inputs to float64)";

// With a `number`, that is the dividend.
void expect_zero_to_fail_only_its_run(Launcher& launcher, const TensorType& divisor, bool number) {
  SCOPED_TRACE(to_string(divisor));
  const TensorType type{{3, 35}, divisor.dtype};
  Graph graph;
  const BufferId d = graph.add_buffer({.name = "d", .type = divisor});
  const BufferId x =
      graph.op("neg", {graph.op("neg", {graph.buffer(array_of(type, Values(105, 12)))})});
  const TaskId share =
      graph.add_op({.id = "share", .op = "div", .in = {number ? Operand(12) : Operand(x), d}});
  graph.output(graph.op("add", {graph.op("add", {graph.writes(share).front(), 1}), x}), "y");
  const Program program = launcher.prepare(graph);
  for (RunOptions options : every_way_to_run()) {
    SCOPED_TRACE(to_string(options.mode));
    for (const std::size_t at : {std::size_t{0}, divisor.elements() - 1}) {
      Values values(divisor.elements(), 4);
      values[at] = 0;
      options.inputs = {{d, array_of(divisor, values)}};
      EXPECT_EQ(problem_of(launcher.submit(program, options).wait()), kDivisionByZero);
      values[at] = 4;
      options.inputs = {{d, array_of(divisor, values)}};
      const JobResult result = launcher.submit(program, options).wait();
      ASSERT_EQ(problem_of(result), "none");
      EXPECT_EQ(result.fused, options.fusion == Fusion::kOn);
      EXPECT_EQ(values_of(result.output("y")), Values(105, 16));
    }
  }
}

TEST_P(Pointwise, AnIntegerDivisionByZeroFailsItsJob) {
  for (const DType dtype : {DType::kUInt8, DType::kInt32, DType::kInt64}) {
    for (const Shape& shape : {Shape{3, 35}, Shape{35}, Shape{3, 1}, Shape{}}) {
      expect_zero_to_fail_only_its_run(launcher(), {shape, dtype}, false);
    }
    expect_zero_to_fail_only_its_run(launcher(), {{3, 35}, dtype}, true);
  }
}

TEST_P(Pointwise, OfDivisionsInPlaceTheFirstToMeetAZeroIsNamed) {
  const TensorType type{{3}, DType::kInt32};
  Graph graph;
  const BufferId d =
      graph.add_buffer({.name = "d", .type = type, .contents = array_of(type, {1, 2, 9})});
  for (const char* id : {"before", "share", "after"}) {
    graph.add_op({.id = id, .op = "div", .in = {8, d}, .out = {d}});
  }
  for (const RunOptions& options : every_way_to_run()) {
    EXPECT_EQ(problem_of(launcher().submit(launcher().prepare(graph), options).wait()),
              kDivisionByZero);
  }
}

TEST_P(Pointwise, AFloatDivisionByZeroGivesInfinityOrNan) {
  Cases cases;
  for (const DType dtype : kFloatTypes) {
    const BufferId a = cases.input({{3}, dtype}, {1, -1, 0});
    const BufferId zeros = cases.input({{3}, dtype}, {0, 0, 0});
    cases.expect(cases.graph.op("div", {a, zeros}), {kInfinity, -kInfinity, kNan});
    cases.expect(cases.graph.op("div", {a, 0}), {kInfinity, -kInfinity, kNan});
  }
  cases.check(launcher());
}

TEST_P(Pointwise, NanPropagates) {
  Cases cases;
  for (const DType dtype : kFloatTypes) {
    const BufferId a = cases.input({{3}, dtype}, {kNan, 1, 2});
    const BufferId b = cases.input({{3}, dtype}, {1, kNan, 3});
    cases.expect(cases.graph.op("maximum", {a, b}), {kNan, kNan, 3});
    cases.expect(cases.graph.op("minimum", {a, b}), {kNan, kNan, 2});
    cases.expect(cases.graph.op("max", {a}), {kNan});
    cases.expect(cases.graph.op("max", {b}), {kNan});
  }
  cases.check(launcher());
}

TEST_P(Pointwise, CastsGoBetweenAllTypes) {
  const Values x = scattered({531}, 0, 255);
  Cases cases;
  for (const DType from : kAllTypes) {
    for (const DType to : kAllTypes) {
      for (const bool unaligned : {false, true}) {
        const OpSpec spec{.op = "cast",
                          .in = {cases.input({{531}, from}, x, unaligned)},
                          .fields = {{"dtype", std::string(to_string(to))}}};
        cases.expect(cases.add(spec, {{531}, to}, unaligned), x);
      }
    }
  }
  cases.check(launcher());
}

TEST_P(Pointwise, CastsRoundToEvenAndSaturate) {
  Cases cases;
  const auto cast = [&](Values values, const char* dtype, Values expected) {
    const Shape shape{std::ssize(values)};
    const BufferId in = cases.graph.buffer(Array(shape, std::move(values)));
    cases.expect(cases.graph.op("cast", {in}, {{"dtype", dtype}}), std::move(expected));
  };
  const Values wild{kNan, kInfinity, -1e30, -1.9, 1.9, 300};
  cast(wild, "int32", {0, INT32_MAX, INT32_MIN, -1, 1, 300});
  cast(wild, "int64", {0, 0x1p63, -0x1p63, -1, 1, 300});
  cast(wild, "uint8", {0, 255, 0, 0, 1, 255});
  cast({2049, 2051, 2049 + 0x1p-30, 65519, 65520, 0x1p-25, 0x1.8p-24, -0x1p-24, kNan}, "float16",
       {2048, 2052, 2050, 65504, kInfinity, 0, 0x1p-23, -0x1p-24, kNan});
  cast({257, 259, 257 + 0x1p-30, -1e300, kNan}, "bfloat16", {256, 260, 258, -kInfinity, kNan});
  cases.check(launcher());
}

TEST_P(Pointwise, EveryHalfValueSurvivesWidening) {
  const auto bits = std::make_shared<std::array<std::uint16_t, 65536>>();
  std::iota(bits->begin(), bits->end(), 0);
  Cases cases;
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const Array all({{65536}, dtype}, bits);
    const BufferId wide = cases.graph.op("cast", {cases.graph.buffer(all)}, {{"dtype", "float32"}});
    cases.expect(wide, values_of(all));
    cases.expect(cases.graph.op("cast", {wide}, {{"dtype", std::string(to_string(dtype))}}),
                 values_of(all));
  }
  cases.check(launcher());
}

TEST_P(Pointwise, ALongChainInPlaceSeesEachStep) {
  constexpr int kSteps = 200;
  Cases cases;
  for (const std::int64_t count : {64, 300'000}) {
    const BufferId x = cases.graph.buffer({count}, Fill{1});
    for (int step = 0; step < kSteps; ++step) {
      cases.graph.add_op({.op = "add", .in = {x, 1}, .out = {x}});
    }
    cases.expect(x, Values(static_cast<std::size_t>(count), kSteps + 1));
  }
  cases.check(launcher(), {Mode::kSerial, Mode::kThreads, Mode::kReplay});
}

TEST_P(Pointwise, IndicesPassFourBillion) {
  if (!on_gpu()) GTEST_SKIP() << "9 GB is too much for the CPU device in a test";
  constexpr std::int64_t kRows = (std::int64_t{1} << 22U) + 3;
  Cases cases;
  Graph& graph = cases.graph;
  const BufferId ones =
      graph.add_buffer({.type = {{kRows, 1024}, DType::kUInt8}, .contents = Fill{1}});
  const Values row = scattered({1024}, 0, 100);
  const BufferId x = graph.op("add", {ones, cases.input({{1024}, DType::kUInt8}, row)});
  graph.add_op({.op = "sub", .in = {x, ones}, .out = {x}});
  cases.expect(graph.op("slice", {x}, {{"start", -1}}), row);
  cases.expect(graph.op("max", {x}, {{"axis", 0}}), row);
  cases.expect(graph.op("max", {x}), {std::ranges::max(row)});
  cases.check(launcher(), {Mode::kThreads});
}

class DeclaredContents : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(DeclaredContents);

TEST_P(DeclaredContents, FillSetsEveryElement) {
  Cases cases;
  for (const DType dtype : kAllTypes) {
    for (const std::int64_t count : {0, 1, 4099}) {
      cases.expect(cases.graph.add_buffer({.type = {{count}, dtype}, .contents = Fill{201}}),
                   Values(static_cast<std::size_t>(count), 201));
    }
  }
  cases.graph.add_op({.op = "delay", .fields = {{"us", 10}}});
  cases.check(launcher());
}

TEST_P(DeclaredContents, RandomValuesAreTheHostsBitForBit) {
  const Random random{.seed = 0x123456789, .scale = 0.3};
  Cases cases;
  for (const DType dtype : kFloatTypes) {
    const TensorType type{{100'003}, dtype};
    const std::shared_ptr<void> bytes = allocate_host(type.size_bytes());
    ops::write_contents(random, type, bytes.get());
    cases.expect(cases.graph.add_buffer({.type = type, .contents = random}),
                 values_of({type, bytes}));
  }
  cases.check(launcher(), {Mode::kThreads});
}

TEST(RandomValues, PhiloxGivesItsPublishedAnswer) {
  const kernels::Four<std::uint32_t> bits = kernels::philox(0, 0);
  EXPECT_EQ(std::to_array(bits.at),
            (std::array<std::uint32_t, 4>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
}

TEST(RandomValues, FollowTheNormalDistribution) {
  constexpr std::int64_t kCount = 200'000;
  Values values(kCount);
  ops::write_contents(Random{.seed = 7, .scale = 2}, {{kCount}, DType::kFloat64}, values.data());
  std::ranges::sort(values);
  double distance = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double quantile = std::erfc(-values[i] / 2 / std::sqrt(2.0)) / 2;
    distance = std::max(distance, std::abs(quantile - static_cast<double>(i) / kCount));
  }
  EXPECT_LT(distance, 1.63 / std::sqrt(kCount)) << "the Kolmogorov-Smirnov test at 1%";
}

}  // namespace
}  // namespace launcher::testing
