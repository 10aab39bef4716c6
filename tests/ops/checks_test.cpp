// What operations refuse and declare, and plugins.
#include <gmock/gmock.h>

#include <cmath>

#include "graph/structure.hpp"
#include "ops/call.hpp"
#include "ops/cases.hpp"
#include "ops/files.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Graph graph_of(const std::string& op, const std::vector<OpCall::Input>& inputs,
               const Value::Object& fields) {
  Graph graph;
  OpSpec spec{.id = "t", .op = op, .fields = fields};
  for (const OpCall::Input& input : inputs) {
    const auto* type = std::get_if<TensorType>(&input);
    spec.in.push_back(type != nullptr ? Operand(graph.add_buffer({.type = *type}))
                                      : Operand(std::get<double>(input)));
  }
  graph.add_op(spec);
  return graph;
}

std::string refusal(const std::string& op, const std::vector<OpCall::Input>& inputs,
                    const Value::Object& fields = {}) {
  const std::string error = error_of([&] { graph_of(op, inputs, fields); });
  const std::string prefix = "invalid_dag: task \"t\": ";
  return error.starts_with(prefix) ? error.substr(prefix.size()) : "unexpected: " + error;
}

TEST(Checks, AStoredNumberIsRefusedJustWhereItWouldBecomeInfinite) {
  for (const auto& [dtype, limit] :
       {std::pair(DType::kFloat16, 65520.0), std::pair(DType::kBFloat16, 0x1.FFp127),
        std::pair(DType::kFloat32, 0x1.FFFFFFp127)}) {
    const double below = std::nextafter(limit, 0);
    EXPECT_EQ(ops::bytes_of(dtype, limit), ops::bytes_of(dtype, HUGE_VAL));
    EXPECT_NE(ops::bytes_of(dtype, below), ops::bytes_of(dtype, HUGE_VAL));
    EXPECT_THROW(graph::require_storable(dtype, limit), Error);
    EXPECT_NO_THROW(graph::require_storable(dtype, below));
    EXPECT_NO_THROW(graph::require_storable(dtype, -HUGE_VAL));
  }
}

TEST(Checks, PointwiseCallsAreRefusedWithTheCause) {
  const TensorType floats{{2, 3}};
  const TensorType bytes{{2, 3}, DType::kUInt8};
  EXPECT_EQ(refusal("add", {floats}), "add takes 2 inputs, not 1");
  EXPECT_EQ(refusal("add", {1.0, 2.0}), "add needs a buffer, but both inputs are numbers");
  EXPECT_EQ(refusal("add", {floats, TensorType{{2}}}), "add cannot broadcast [2, 3] with [2]");
  EXPECT_EQ(refusal("mul", {floats, bytes}),
            "mul needs inputs of one type, not float32 and uint8; convert one with \"cast\"");
  EXPECT_EQ(refusal("mul", {bytes, 0.5}), "uint8 cannot hold 0.5");
  EXPECT_EQ(refusal("sub", {256.0, bytes}), "uint8 cannot hold 256");
  for (const double zero : {0.0, -0.0}) {
    EXPECT_EQ(refusal("div", {bytes, zero}),
              R"(integer division by zero; give another divisor, or "cast" the input to float64)");
    EXPECT_NO_THROW(graph_of("div", {zero, bytes}, {}));
    EXPECT_NO_THROW(graph_of("div", {floats, zero}, {}));
  }
  EXPECT_EQ(refusal("exp", {bytes}),
            "exp needs a floating-point type, not uint8; convert it with \"cast\"");
  EXPECT_EQ(refusal("relu", {1.0}), "input 1 of relu must be a buffer, not a number");
  EXPECT_EQ(refusal("cast", {floats}), "cast needs a \"dtype\"");
  EXPECT_THAT(refusal("add", {TensorType{{1 << 30, 1}}, TensorType{{1 << 30}}}),
              HasSubstr("is too large"));
}

TEST(Checks, AxesAndRangesAreRefusedWithTheCause) {
  const TensorType x{{2, 3}};
  EXPECT_EQ(refusal("sum", {x}, {{"axis", 2}}), "float32[2, 3] has no axis 2");
  EXPECT_EQ(refusal("softmax", {x}, {{"axis", -3}}), "float32[2, 3] has no axis -3");
  EXPECT_EQ(refusal("sum", {x}, {{"axis", 0.5}}),
            "\"axis\": expected a whole number, found the number 0.5");
  EXPECT_EQ(refusal("max", {TensorType{{0}}}),
            "max of no elements has no value: the input is float32[0]");
  EXPECT_EQ(refusal("concat", {}), "concat takes 1 input or more, not 0");
  EXPECT_EQ(refusal("concat", {x, TensorType{{2, 4}}}),
            "concat cannot join [2, 3] and [2, 4] along axis 0");
  EXPECT_EQ(refusal("slice", {x}, {{"axis", 1}, {"start", 1}, {"stop", 4}}),
            "1 to 4 is not a range within axis 1 of float32[2, 3]");
}

TEST(Checks, MatmulAndDelayAreRefusedWithTheCause) {
  const TensorType x{{2, 3}};
  EXPECT_EQ(refusal("matmul", {x, x}),
            "matmul cannot multiply [2, 3] by [2, 3]: 3 columns against 2 rows");
  EXPECT_EQ(refusal("matmul", {x, TensorType{}}),
            "input 2 of matmul must have a dimension, but it is float32[]");
  EXPECT_EQ(refusal("matmul", {x, x, x}, {{"transpose_b", true}}),
            "matmul cannot broadcast the bias [2, 3] to [2, 2]");
  EXPECT_EQ(refusal("delay", {}), "delay needs \"us\", a time in microseconds");
  EXPECT_EQ(refusal("delay", {}, {{"us", -1}}),
            "\"us\" must be from 0 to 3600000000 (an hour), not -1");
  EXPECT_EQ(refusal("kernel", {}), "add a kernel with add_kernel()");
}

TEST(Traits, OnlyKernelsThatAwaitTheirInputsLaunchEarly) {
  const auto traits = [](const Graph& graph) {
    return graph::Access::structure(graph)->tasks[0].traits;
  };
  const TensorType x{{4, 4}};
  EXPECT_EQ(traits(graph_of("relu", {x}, {})), (TaskTraits{true, true, 2}));
  EXPECT_EQ(traits(graph_of("delay", {}, {{"us", 1500}})), (TaskTraits{true, false, 1500}));
  EXPECT_FALSE(traits(graph_of("matmul", {x, x}, {})).early_launch);
}

std::filesystem::path example_plugin() {
  return folder_from("LAUNCHER_PLUGIN_DIR", PLUGIN_DIR) / "liblauncher_cumsum.so";
}

class Plugin : public OnEachDevice {
 protected:
  void SetUp() override {
    if (LAUNCHER_HAS_EXAMPLES == 0) GTEST_SKIP() << "the examples are not built";
    OnEachDevice::SetUp();
  }
};
LAUNCHER_ON_EACH_DEVICE(Plugin);

TEST_P(Plugin, AddsAnOperationThatRunsInEveryMode) {
  Registry registry;
  registry.load_plugin(example_plugin());
  const Graph graph = load_dag(
      folder_from("LAUNCHER_SOURCE_DIR", SOURCE_DIR) / "examples/plugin/cumsum.json", registry);
  for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
    const JobResult result = launcher().run(graph, {.mode = mode});
    EXPECT_EQ(result.mode, mode);
    EXPECT_THAT(values_of(result.output("totals")), ElementsAre(1, 3, 6, 10));
  }
  EXPECT_THAT(error_of([&] { registry.load_plugin(example_plugin()); }),
              HasSubstr("an operation called \"cumsum\" is already registered"));
  EXPECT_THAT(error_of([] { static_cast<void>(Registry().find("cumsum")); }),
              HasSubstr("unknown operation"));
}

TEST(Plugins, AFileThatIsNoLibraryIsRefused) {
  TemporaryFolder folder;
  for (const auto& file : {folder.path() / "a.so", folder.write("b.so", "text")}) {
    EXPECT_THAT(error_of([&] { Registry().load_plugin(file); }),
                StartsWith("invalid_argument: cannot load the plugin \"" + file.string()));
  }
}

}  // namespace
}  // namespace launcher::testing
