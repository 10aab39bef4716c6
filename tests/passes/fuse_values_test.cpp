// Fused kernels give the values of the tasks that they stand for, on each device.
#include <functional>
#include <numbers>

#include "launcher/plan.hpp"
#include "ops/files.hpp"
#include "passes/random_graphs.hpp"
#include "support/devices.hpp"

namespace launcher::testing {
namespace {

class Fused : public OnEachDevice {
 protected:
  // The user's own cache of kernels is left alone.
  static void SetUpTestSuite() {
    static const TemporaryFolder cache;
    setenv("LAUNCHER_CACHE_DIR", cache.path().c_str(), 1);
  }

  JobResult run_fused(const Graph& graph, Mode mode = Mode::kThreads) {
    JobResult result = launcher().run(graph, {.mode = mode, .fusion = Fusion::kOn});
    EXPECT_TRUE(result.fused || describe_fusion(graph).groups.empty())
        << ::testing::PrintToString(result.warnings);
    return result;
  }

  // Every kernel costs a GPU a compilation, and every element costs the CPU.
  static unsigned seeds(std::int64_t rows) {
    if (on_gpu()) return rows == kFewRows ? 4 : 6;
    return rows == kFewRows ? 200 : 2;
  }
};

TEST_P(Fused, RandomOperationsGiveTheUnfusedBits) {
  for (const std::int64_t rows : {kFewRows, kManyRows}) {
    for (unsigned seed = 0; seed < seeds(rows); ++seed) {
      SCOPED_TRACE(fmt::format("seed {}, {} rows", seed, rows));
      const Graph graph = RandomOperations(seed, rows, on_gpu()).graph;
      expect_same(run_fused(graph, seed % 2 == 0 ? Mode::kThreads : Mode::kReplay),
                  launcher().run(graph, {.mode = Mode::kSerial}));
    }
  }
}

TEST_P(Fused, RandomStridedViewsGiveWhatTheirFunctionsDo) {
  Launcher cpu({.device = "cpu", .threads = 1});
  for (const std::int64_t rows : {kFewRows, kManyRows}) {
    for (unsigned seed = 0; seed < seeds(rows); ++seed) {
      SCOPED_TRACE(fmt::format("seed {}, {} rows", seed, rows));
      const Graph graph = RandomViews(seed, rows).graph;
      expect_same(run_fused(graph, seed % 2 == 0 ? Mode::kSerial : Mode::kReplay),
                  cpu.run(graph, {.mode = Mode::kSerial}));
    }
  }
}

TEST_P(Fused, AnLstmAgreesInEveryMode) {
  const Graph graph = lstm(6, 8, 48);
  const Values wanted = values_of(launcher().run(graph, {.mode = Mode::kSerial}).output("h"));
  for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
    const Values found = values_of(run_fused(graph, mode).output("h"));
    for (std::size_t i = 0; i < wanted.size(); ++i) ASSERT_NEAR(found[i], wanted[i], 1e-5);
  }
}

TEST_P(Fused, AHalfIntermediateStillOverflows) {
  Graph graph;
  const BufferId x = graph.buffer(array_of({{3}, DType::kFloat16}, {300, -300, 2}));
  graph.output(graph.op("div", {graph.op("mul", {x, x}), x}), "y");
  EXPECT_EQ(values_of(run_fused(graph).output("y")), (Values{HUGE_VAL, -HUGE_VAL, 2}));
}

TEST_P(Fused, AProductIsRoundedBeforeItIsAdded) {
  Graph graph;
  const BufferId x = graph.buffer({1}, Fill{1 + 0x1p-12});
  graph.output(graph.op("sub", {graph.op("mul", {x, x}), 1}), "y");
  EXPECT_EQ(run_fused(graph).output("y").at(0), 0x1p-11);
}

struct Formula {
  const char* op;
  // Each letter is an argument: x, or one of the numbers h = 0.5 and t = 2.
  std::string_view arguments;
  std::function<double(double)> wanted;
};

std::vector<Formula> formulas() {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto silu = [=](double x) { return x * sigmoid(x); };
  const auto gelu = [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
  const auto gelu_tanh = [=](double x) {
    return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * std::pow(x, 3)));
  };
  const auto twice_the_slope = [](auto f) {
    return [=](double x) { return (f(x + 1e-5) - f(x - 1e-5)) / 1e-5; };
  };
  return {{"abs", "x", [](double x) { return std::abs(x); }},
          {"less", "xh", [](double x) { return x < 0.5; }},
          {"less_equal", "xh", [](double x) { return x <= 0.5; }},
          {"equal", "xh", [](double x) { return x == 0.5; }},
          {"not_equal", "xh", [](double x) { return x != 0.5; }},
          {"where", "xht", [](double x) { return x == 0 ? 2 : 0.5; }},
          {"threshold_backward", "txh", [](double x) { return x > 0.5 ? 2 : 0; }},
          {"cast", "t", [](double) { return 2; }},
          {"pow", "tx", [](double x) { return std::exp2(x); }},
          {"rsqrt", "t", [](double) { return std::numbers::sqrt2 / 2; }},
          {"sqrt", "t", [](double) { return std::numbers::sqrt2; }},
          {"log", "t", [](double) { return std::numbers::ln2; }},
          {"exp", "x", [](double x) { return std::exp(x); }},
          {"sin", "x", [](double x) { return std::sin(x); }},
          {"cos", "x", [](double x) { return std::cos(x); }},
          {"erf", "x", [](double x) { return std::erf(x); }},
          {"tanh", "x", [](double x) { return std::tanh(x); }},
          {"sigmoid", "x", sigmoid},
          {"silu", "x", silu},
          {"gelu", "x", gelu},
          {"gelu_tanh", "x", gelu_tanh},
          {"sigmoid_backward", "tx", [](double y) { return 2 * (y - y * y); }},
          {"tanh_backward", "tx", [](double y) { return 2 - 2 * y * y; }},
          {"silu_backward", "tx", twice_the_slope(silu)},
          {"gelu_backward", "tx", twice_the_slope(gelu)},
          {"gelu_tanh_backward", "tx", twice_the_slope(gelu_tanh)}};
}

BufferId add_formula(Graph& graph, BufferId x, const Formula& formula) {
  const TensorType type = graph.type(x);
  Pointwise pointwise({.type = type});
  const Pointwise::Argument term = pointwise.read({.type = type});
  std::vector<Pointwise::Argument> arguments;
  for (const char letter : formula.arguments) {
    arguments.push_back(letter == 'x' ? term : Pointwise::Argument(letter == 'h' ? 0.5 : 2));
  }
  pointwise.apply(formula.op, type.dtype, arguments);
  const BufferId y = graph.add_buffer({.type = type, .contents = Temporary{}});
  graph.add_task({.reads = {x}, .writes = {y}, .pointwise = pointwise},
                 [](const TaskContext&) { FAIL() << "a fused function was called"; });
  return y;
}

TEST_P(Fused, EachOperationOfAFormulaGivesItsValue) {
  const Values xs{-3, -0.75, 0, 0.5, 1.25, 4};
  for (const DType dtype : kFloatTypes) {
    Graph graph;
    const BufferId x = graph.op("copy", {graph.buffer(array_of({{6}, dtype}, xs))});
    for (const Formula& each : formulas()) graph.output(add_formula(graph, x, each), each.op);
    const JobResult result = run_fused(graph);
    for (const Formula& each : formulas()) {
      for (std::size_t i = 0; i < xs.size(); ++i) {
        const double wanted = each.wanted(xs[i]);
        EXPECT_NEAR(result.output(each.op).at(i), wanted,
                    (tolerance(dtype) + 1e-9) * std::max(std::abs(wanted), 1.0))
            << each.op << " of " << xs[i] << " as " << to_string(dtype);
      }
    }
  }
}

LAUNCHER_ON_EACH_DEVICE(Fused);

}  // namespace
}  // namespace launcher::testing
