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
    return graph.op("gather", {graph.buffer({entries, 64}), indices(8)}, {{"axis", 0}});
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
  for (const std::int64_t entries : {10, 200, 3000})
    graph.output(graph.op("relu", {lookup(entries)}));
  EXPECT_EQ(describe_fusion(graph).tasks, 1);
}

TEST_F(Moves, AProductWritesStraightIntoACache) {
  const BufferId cache = graph.buffer({100, 64});
  const BufferId keys = graph.op("matmul", {x, graph.buffer({64, 64})});
  graph.add_op(
      {.op = "scatter", .in = {cache, indices(8), keys}, .out = {cache}, .fields = {{"axis", 0}}});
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

}  // namespace
}  // namespace launcher::testing
