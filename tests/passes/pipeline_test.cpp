// What every pass in the list promises, by itself and among the others.
#include "passes/pipeline.hpp"

#include <gmock/gmock.h>

#include "graph/edges.hpp"
#include "job/parts.hpp"
#include "passes/random_graphs.hpp"
#include "passes/random_moves.hpp"
#include "passes/random_offers.hpp"
#include "passes/random_sums.hpp"
#include "passes/rewrite.hpp"
#include "support/errors.hpp"
#include "support/work.hpp"

namespace launcher::testing {
namespace {

using Passes = std::span<const passes::Pass>;

// Each pass alone, and then the whole list.
std::vector<Passes> pipelines() {
  std::vector<Passes> lists;
  for (const passes::Pass& pass : passes::all()) lists.emplace_back(&pass, 1);
  lists.push_back(passes::all());
  return lists;
}

// A new pass that changes none of these needs a kind of graph of its own here.
std::vector<Graph> random_graphs(unsigned seed, bool on_gpu) {
  std::vector<Graph> graphs{RandomOperations(seed, kFewRows, on_gpu).graph,
                            RandomRepeats(seed).graph, RandomSums(seed).graph,
                            RandomMoves(seed).graph, RandomOffers(seed).graph};
  if (seed < 2) graphs.push_back(deep_product(seed));
  if (!on_gpu) graphs.push_back(RandomViews(seed, kFewRows).graph);
  return graphs;
}

// By task: whether each other task is it, or comes before it.
std::vector<std::vector<bool>> ancestry(const graph::Structure& structure) {
  const graph::Adjacency edges = graph::infer_edges(structure);
  std::vector before(edges.rows(), std::vector<bool>(edges.rows()));
  for (std::size_t task = 0; task < edges.rows(); ++task) {
    before[task][task] = true;
    for (const std::uint32_t parent : edges[task]) {
      for (std::size_t i = 0; i <= parent; ++i)
        before[task][i] = before[task][i] || before[parent][i];
    }
  }
  return before;
}

void expect_origins_and_order(const graph::Structure& origin, const graph::Structure& result) {
  ASSERT_EQ(result.origin.get(), &origin);
  const graph::Adjacency pieces = result.stands_for.reversed(origin.tasks.size());
  const graph::Adjacency ends = result.completes.reversed(origin.tasks.size());
  const graph::Adjacency edges = graph::infer_edges(origin);
  const auto before = ancestry(result);
  for (std::size_t task = 0; task < origin.tasks.size(); ++task) {
    ASSERT_EQ(ends[task].size(), 1U);
    EXPECT_TRUE(!origin.tasks[task].notify || result.tasks[ends[task][0]].notify);
    for (const std::uint32_t piece : pieces[task]) {
      EXPECT_TRUE(before[ends[task][0]][piece]);
      for (const std::uint32_t parent : edges[task]) EXPECT_TRUE(before[piece][ends[parent][0]]);
    }
  }
}

using EveryPass = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(EveryPass);

TEST_P(EveryPass, KeepsTheResultsOriginsAndOrderOfRandomGraphs) {
  for (const Passes list : pipelines()) {
    SCOPED_TRACE(list.size() == 1 ? list[0].name : "all passes");
    job::Executor executor(device(), {.threads = 2}, parts_with(list));
    const auto run = [&](const Graph& graph, Mode mode, Fusion fusion) {
      return Job(executor.submit(executor.prepare(graph), {mode, fusion}, true)).wait();
    };
    std::uint32_t applied = 0;
    // Every fused kernel costs a GPU a compilation.
    for (unsigned seed = 0; seed < (on_gpu() ? 6U : 60U); ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      for (Graph& graph : random_graphs(seed, on_gpu())) {
        if (seed % 3 == 1) graph.set_hooks({.has_siblings = true});
        const auto origin = graph::Access::structure(graph);
        const passes::Rewritten result = passes::run(list, tune::kEveryPass, origin);
        if (result.applied == 0) continue;
        applied |= result.applied;
        expect_origins_and_order(*origin, *result.structure);
        const JobResult found =
            run(graph, seed % 2 == 0 ? Mode::kThreads : Mode::kReplay, Fusion::kOn);
        ASSERT_TRUE(found.fused) << ::testing::PrintToString(found.warnings);
        expect_same(found, run(graph, Mode::kSerial, Fusion::kOff));
      }
    }
    // A pass may work only on what earlier ones make.
    EXPECT_TRUE(list.size() == 1 || applied == (1U << list.size()) - 1)
        << "some pass changed no graph: " << applied;
  }
}

class Alternatives : public ::testing::Test {
 protected:
  [[nodiscard]] TaskFunction fill(float value) const {
    return [value, id = x](const TaskContext& context) {
      context.stream.enqueue([value, at = context.data<float>(id)] { *at = value; });
    };
  }
  float result(Fusion fusion) {
    return launcher.run(graph, {.fusion = fusion}).output("x").values<float>()[0];
  }

  Launcher launcher{{.device = "cpu"}};
  Graph graph;
  BufferId x = graph.add_buffer({.name = "x", .type = {{1}}});
};

TEST_F(Alternatives, RunOnlyWithFusionAndOutsideBodies) {
  graph.add_task({.writes = {x}}, fill(1));
  graph.add_alternative(Alternative::kSpelledOut, {.writes = {x}}, fill(2));
  graph.output(x);
  EXPECT_EQ(result(Fusion::kOff), 1);
  EXPECT_EQ(result(Fusion::kOn), 2);
  graph.add_repeat(
      1, [&] { graph.add_alternative(Alternative::kSpelledOut, {.writes = {x}}, fill(5)); });
  EXPECT_EQ(result(Fusion::kOn), 2);
  graph.add_repeat(1, [&] {
    graph.add_task({.writes = {x}}, fill(3));
    graph.add_alternative(Alternative::kSpelledOut, {.writes = {x}}, fill(4));
  });
  EXPECT_EQ(result(Fusion::kOn), 3);
}

TEST_F(Alternatives, AreRefusedWithTheCause) {
  const auto offering = [&](Alternative kind, BufferId written) {
    return error_of([&] { graph.add_alternative(kind, {.writes = {written}}, fill(2)); });
  };
  EXPECT_THAT(offering(Alternative::kSpelledOut, x), ::testing::EndsWith("a task to stand for"));
  graph.add_task({.id = "one", .writes = {x}}, fill(1));
  EXPECT_THAT(offering(Alternative::kSpelledOut, graph.buffer({1})),
              ::testing::EndsWith(R"(to task "one": it writes "#1", which no task does)"));
  EXPECT_EQ(offering(Alternative::kSpelledOut, x), "no error");
  EXPECT_THAT(offering(Alternative::kOtherLayout, x), ::testing::EndsWith("one of another kind"));
}

TEST(Rewrite, RefusesToLoseATaskOrTurnAnEdgeRound) {
  Graph graph;
  graph.op("neg", {graph.op("relu", {graph.buffer({4})})});
  const auto structure = graph::Access::structure(graph);
  const graph::Adjacency edges = graph::infer_edges(*structure);
  const auto keeping = [&](const std::vector<std::uint32_t>& tasks) {
    passes::Rewrite rewrite(structure, edges);
    for (const std::uint32_t task : tasks) rewrite.keep(task);
    return error_of([&] { std::move(rewrite).finish(); });
  };
  EXPECT_EQ(keeping({0, 1}), "no error");
  EXPECT_EQ(keeping({0}), "internal: a pass lost task \"neg#1\"");
  EXPECT_EQ(keeping({1, 0}), "internal: a pass misplaced task \"neg#1\"");
}

}  // namespace
}  // namespace launcher::testing
