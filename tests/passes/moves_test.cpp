// Gathers, scatters and concatenations. pipeline_test.cpp checks their values on small graphs.
#include <gmock/gmock.h>

#include "launcher/plan.hpp"
#include "passes/pass.hpp"
#include "passes/random_moves.hpp"
#include "support/devices.hpp"

namespace launcher::testing {
namespace {

class Moves : public ::testing::Test {
 protected:
  BufferId indices(std::int64_t count) {
    return graph.add_buffer({.type = {{count}, DType::kInt64}});
  }
  BufferId lookup(std::int64_t entries) {
    return graph.op("take", {graph.buffer({entries, 64}), indices(8)}, {{"axis", 0}});
  }
  BufferId half(BufferId of, std::int64_t start) {
    return graph.op("slice", {of}, {{"axis", 1}, {"start", start}, {"stop", start + 32}});
  }
  bool is_joined_in_place() {
    return passes::join_in_place(graph::Access::structure(graph), nullptr) != nullptr;
  }

  Graph graph{with_indexing()};
  BufferId x = graph.buffer({8, 64});
};

TEST_F(Moves, LookupsJoinTheNormOfTheirSum) {
  graph.output(graph.op("softmax", {graph.op("add", {lookup(100), lookup(30)})}, {{"axis", 1}}));
  EXPECT_EQ(describe_fusion(graph).tasks, 1);
}

TEST_F(Moves, TablesOfAnyLengthsShareALaunch) {
  for (const std::int64_t entries : {10, 200, 3000}) graph.output(lookup(entries));
  EXPECT_EQ(describe_fusion(graph).tasks, 1);
}

TEST_F(Moves, AProductWritesStraightIntoACache) {
  const BufferId cache = graph.buffer({100, 64});
  const BufferId keys = graph.op("matmul", {graph.buffer({1, 64}), graph.buffer({64, 64})});
  graph.add_op(
      {.op = "put", .in = {cache, indices(1), keys}, .out = {cache}, .fields = {{"axis", 0}}});
  EXPECT_EQ(describe_fusion(graph).tasks, 1);
}

TEST_F(Moves, ARotationOfHalvesIsOneKernel) {
  const BufferId turned =
      graph.op("concat", {graph.op("neg", {half(x, 32)}), half(x, 0)}, {{"axis", 1}});
  graph.output(graph.op("add", {x, graph.op("mul", {turned, graph.buffer({64})})}));
  EXPECT_EQ(describe_fusion(graph).tasks, 1);
}

TEST_F(Moves, PartsThatFuseWithTheirReaderAreNotJoinedInPlace) {
  graph.output(
      graph.op("neg", {graph.op("concat", {graph.op("tanh", {x}), graph.op("exp", {x})})}));
  EXPECT_EQ(describe_fusion(graph).tasks, 1);
}

TEST_F(Moves, PartsAreComputedInPlaceUnlessOneChangesLater) {
  const BufferId first = graph.op("tanh", {x});
  graph.output(graph.op("concat", {first, lookup(10)}));
  EXPECT_TRUE(is_joined_in_place());
  graph.add_op({.op = "neg", .in = {first}, .out = {first}});
  EXPECT_FALSE(is_joined_in_place());
}

using MovedValues = OnEachDevice;
LAUNCHER_ON_EACH_DEVICE(MovedValues);

TEST_P(MovedValues, AreRightWhenAThreadTakesSeveral) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    const Graph graph = RandomMoves(seed, 2800).graph;
    expect_same(launcher().run(graph, {.mode = Mode::kReplay, .fusion = Fusion::kOn}),
                launcher().run(graph, {.mode = Mode::kSerial, .fusion = Fusion::kOff}));
  }
}

TEST_P(MovedValues, ABadIndexInAFusedKernelFailsOnlyTheJob) {
  Graph graph;
  const auto numbers = [&](std::string name, DType dtype, const Values& values) {
    const Array array = array_of({{std::ssize(values)}, dtype}, values);
    return graph.add_buffer({.name = std::move(name), .type = array.type(), .contents = array});
  };
  const BufferId from = numbers("from", DType::kInt32, {0});
  const BufferId to = numbers("to", DType::kInt64, {0});
  const BufferId cache = numbers("cache", DType::kFloat32, {1, 2, 3, 4});
  const BufferId table = numbers("table", DType::kFloat32, {10, 20, 30});
  const BufferId taken =
      graph.writes(graph.add_op({.id = "get", .op = "take", .in = {table, from}}))[0];
  const BufferId value = graph.op("neg", {taken});
  graph.add_op({.id = "set", .op = "put", .in = {cache, to, value}, .out = {cache}});
  graph.output(cache);
  ASSERT_EQ(describe_fusion(graph).tasks, 1);
  const auto run = [&](double first, double second) {
    graph.set_contents(from, array_of({{1}, DType::kInt32}, {first}));
    graph.set_contents(to, array_of({{1}, DType::kInt64}, {second}));
    return launcher().submit(graph, {.mode = Mode::kReplay, .fusion = Fusion::kOn}).wait();
  };
  const auto message_of = [](const JobResult& result) {
    return std::string(result.error.value().what());
  };
  for (const double bad : {4, -5}) {
    EXPECT_EQ(message_of(run(bad, 0)),
              R"(task "get" failed: an index in "from" is out of range for float32[3])");
    EXPECT_EQ(message_of(run(0, bad * 1e9)),
              R"(task "set" failed: an index in "to" is out of range for float32[4])");
  }
  const JobResult result = run(-1, -3);
  ASSERT_TRUE(result.fused);
  EXPECT_THAT(result.output("cache").values<float>(), ::testing::ElementsAre(1, -30, 3, 4));
}

}  // namespace
}  // namespace launcher::testing
