#include "plan/plan.hpp"

#include <gtest/gtest.h>

#include <bitset>

#include "graph/edges.hpp"
#include "launcher/launcher.hpp"
#include "plan/memory.hpp"
#include "plan/segments.hpp"
#include "support/random_dag.hpp"

namespace launcher::plan {
namespace {

constexpr std::size_t kTasks = 200;
using Set = std::bitset<kTasks>;
using Rows = std::vector<std::vector<std::uint32_t>>;

Rows rows_of(const Adjacency& edges) {
  Rows rows;
  for (std::size_t i = 0; i < edges.rows(); ++i)
    rows.emplace_back(edges[i].begin(), edges[i].end());
  return rows;
}

// Exact ancestors. `order` must be topological, or empty for the items' own.
std::vector<Set> closure(const Rows& parents, const std::vector<std::uint32_t>& order = {}) {
  std::vector<Set> ancestors(parents.size());
  for (std::size_t i = 0; i < parents.size(); ++i) {
    const std::size_t item = order.empty() ? i : order[i];
    for (const std::uint32_t parent : parents[item]) {
      ancestors[item] |= ancestors[parent];
      ancestors[item].set(parent);
    }
  }
  return ancestors;
}

// The order that the device keeps: streams and waits.
Rows enforced(const Plan& plan) {
  Rows parents = rows_of(plan.waits);
  for (std::uint32_t item = 0; item < parents.size(); ++item) {
    if (plan.position_of[item] == 0) continue;
    parents[item].push_back(plan.streams[plan.stream_of[item]][plan.position_of[item] - 1]);
  }
  return parents;
}

class RandomPlan : public ::testing::TestWithParam<std::uint32_t> {
 protected:
  // Large temporaries are packed, and small ones take slots.
  std::shared_ptr<const graph::Structure> structure = graph::Access::structure(
      testing::random_structure(GetParam(), kTasks, std::int64_t{64} << (4 * (GetParam() % 4))));
  Adjacency edges = graph::infer_edges(*structure);
  Dag dag{edges};
  std::vector<Weight> weights = guess_weights(*structure);
  std::vector<Set> ancestors = closure(rows_of(edges));
};
INSTANTIATE_TEST_SUITE_P(Seed, RandomPlan, ::testing::Range(0U, 24U));

TEST_P(RandomPlan, DroppingEdgesKeepsTheOrderAndPrecedesIsNeverWronglyTrue) {
  EXPECT_EQ(closure(rows_of(dag.edges())), ancestors);
  for (std::uint32_t a = 0; a < kTasks; ++a) {
    for (std::uint32_t b = 0; b < kTasks; ++b) ASSERT_TRUE(!dag.precedes(a, b) || ancestors[b][a]);
  }
}

TEST_P(RandomPlan, WaitsAreEnoughAndNoneIsSpare) {
  for (const PlacementRule rule : {one_stream, first_child, longest_path}) {
    const Placement placement = rule(dag, weights);
    const Plan plan = make_plan(dag, placement);
    const Rows parents = enforced(plan);
    const std::vector<Set> kept = closure(parents, placement.order);
    for (std::uint32_t item = 0; item < kTasks; ++item) {
      ASSERT_TRUE((ancestors[item] & ~kept[item]).none()) << item;
      for (const std::uint32_t awaited : plan.waits[item]) {
        for (const std::uint32_t other : parents[item]) ASSERT_FALSE(kept[other][awaited]) << item;
      }
    }
  }
}

TEST_P(RandomPlan, AWaitIsLaunchedAfterItsRecord) {
  const Plan plan = make_plan(dag, first_child(dag, weights));
  const std::vector<Set> launched_before = closure(rows_of(plan.chain_edges));
  for (std::uint32_t item = 0; item < kTasks; ++item) {
    for (const std::uint32_t awaited : plan.waits[item]) {
      EXPECT_TRUE(launched_before[plan.chain_of[item]][plan.chain_of[awaited]]);
      EXPECT_EQ(plan.chains[plan.chain_of[item]].begin, plan.position_of[item]);
      EXPECT_EQ(plan.chains[plan.chain_of[awaited]].end, plan.position_of[awaited] + 1);
    }
  }
}

TEST_P(RandomPlan, BuffersShareBytesOnlyIfTheGraphOrdersAllTheirUses) {
  const MemoryPlan memory = plan_memory(*structure, dag, {});
  std::vector<Set> users(structure->buffers.size());
  std::vector<std::size_t> first_user(users.size());
  for (std::size_t task = kTasks; task-- > 0;) {
    for (const auto* list : {&structure->tasks[task].reads, &structure->tasks[task].writes}) {
      for (const BufferId id : *list) {
        users[index_of(id)].set(task);
        first_user[index_of(id)] = task;
      }
    }
  }
  for (std::size_t b = 0; b < users.size(); ++b) {
    const std::size_t end = memory.offsets[b] + structure->buffers[b].size_bytes;
    ASSERT_LE(end, memory.block_bytes[0]);
    for (std::size_t a = 0; a < b; ++a) {
      if (memory.offsets[a] >= end ||
          memory.offsets[b] >= memory.offsets[a] + structure->buffers[a].size_bytes) {
        continue;
      }
      ASSERT_EQ(structure->buffers[a].storage, graph::Storage::kTemporary);
      ASSERT_TRUE((users[a] & ~ancestors[first_user[b]]).none()) << a << " and " << b;
    }
  }
}

TEST(Memory, SmallerTemporariesShareTheRoomOfALargeOne) {
  constexpr std::int64_t kMebi = 1 << 20;
  Graph graph;
  const auto step = [&](std::int64_t size_bytes, std::vector<BufferId> reads) {
    const BufferId made =
        graph.add_buffer({.type = {{size_bytes}, DType::kUInt8}, .contents = Temporary{}});
    graph.add_task({.reads = std::move(reads), .writes = {made}}, [](const TaskContext&) {});
    return made;
  };
  const BufferId narrow = step(kMebi, {step(8 * kMebi, {})});
  step(kMebi, {step(3 * kMebi, {narrow}), step(3 * kMebi, {narrow})});
  EXPECT_EQ(peak_device_bytes(*graph::Access::structure(graph)), 9 * kMebi);
}

TEST_P(RandomPlan, SegmentsKeepTheOrderAndAddNoneAroundLooseTasks) {
  std::vector<bool> loose(kTasks);
  for (std::size_t task = 0; task < kTasks; ++task) loose[task] = weights[task].blocks;
  const Condensed steps = condense(dag, weights, loose);
  const std::vector<Set> before = closure(rows_of(steps.dag.edges()));
  std::vector<std::size_t> step_of(kTasks);
  for (std::size_t step = 0; step < steps.members.rows(); ++step) {
    for (const std::uint32_t task : steps.members[step]) step_of[task] = step;
  }
  for (std::size_t a = 0; a < kTasks; ++a) {
    for (std::size_t b = 0; b < kTasks; ++b) {
      const bool ordered = before[step_of[b]][step_of[a]];
      ASSERT_TRUE(!ancestors[b][a] || ordered || step_of[a] == step_of[b]);
      ASSERT_TRUE(!(loose[a] || loose[b]) || ordered == ancestors[b][a]) << a << " and " << b;
      ASSERT_TRUE(!loose[a] || a == b || step_of[a] != step_of[b]);
    }
  }
}

TEST(Plan, TwoBranchesTakeTwoStreamsAndOneWait) {
  Graph graph;
  const BufferId x = graph.buffer({4});
  const BufferId left = graph.op("tanh", {graph.op("relu", {x})});
  graph.op("add", {left, graph.op("exp", {x})});
  const PlanSummary plan = describe_plan(graph);
  EXPECT_EQ(plan.streams, 2U);
  EXPECT_EQ(plan.waits, 1U);
  EXPECT_EQ(plan.tasks[3].waits_for, std::vector{TaskId{2}});
}

TEST(Plan, DiamondsInARowReuseTheirStreamsAndMemory) {
  Graph graph;
  BufferId x = graph.buffer({256});
  for (int i = 0; i < 100; ++i) {
    const BufferId left = graph.op("tanh", {x});
    x = graph.op("add", {left, graph.op("exp", {x})});
  }
  const PlanSummary plan = describe_plan(graph);
  EXPECT_EQ(plan.streams, 2U);
  EXPECT_LE(plan.peak_bytes, 5 * 1024U);
}

TEST(Plan, AChainOfAThousandTakesTheMemoryOfThree) {
  constexpr std::size_t kBytes = std::size_t{1} << 30U;
  Graph graph;
  BufferId x = graph.buffer({kBytes / 4});
  for (int i = 0; i < 1000; ++i) x = graph.op("tanh", {x});
  const PlanSummary plan = describe_plan(graph);
  EXPECT_EQ(plan.peak_bytes, 3 * kBytes);
  EXPECT_EQ(plan.unshared_bytes, 1001 * kBytes);
}

TEST(Plan, SharingMemoryDoesNotJoinBranches) {
  Graph graph;
  const BufferId x = graph.buffer({256});
  for (int branch = 0; branch < 8; ++branch) {
    BufferId y = x;
    for (int i = 0; i < 50; ++i) y = graph.op("tanh", {y});
  }
  const PlanSummary plan = describe_plan(graph);
  EXPECT_EQ(plan.streams, 8U);
  EXPECT_EQ(plan.waits, 0U);
  EXPECT_EQ(plan.peak_bytes, (1 + (8 * 2)) * 1024U);
}

TEST(Plan, MeasuredCostsPutTheLongTaskOnAStreamOfItsOwn) {
  Adjacency edges;
  for (std::uint32_t i = 0; i < 2 * kMaxKernelStreams; ++i) edges.end_row();
  const Dag dag(edges);
  std::vector<Weight> weights(dag.size(), {10});
  weights[5].cost_us = 1000;
  const Plan plan = make_plan(dag, longest_path(dag, weights));
  EXPECT_EQ(plan.streams[plan.stream_of[5]].size(), 1U);
}

TEST(Plan, ALongReplayIsCut) {
  Adjacency edges;
  edges.end_row();
  for (std::uint32_t i = 0; i < 99; ++i) edges.add_row({&i, 1});
  const std::vector<Weight> weights(100, {graph::kMaxRecordedUs / 10});
  EXPECT_EQ(condense(Dag(edges), weights, std::vector<bool>(100)).members.rows(), 10U);
}

}  // namespace
}  // namespace launcher::plan
