#include <gmock/gmock.h>

#include "graph/structure.hpp"
#include "launcher/launcher.hpp"
#include "passes/pass.hpp"

namespace launcher::testing {
namespace {

using Groups = std::vector<std::vector<std::uint32_t>>;

class Duplicates : public ::testing::Test {
 protected:
  BufferId square(BufferId in) { return graph.op("matmul", {in, in}); }
  void use(BufferId a, BufferId b) { graph.output(graph.op("matmul", {a, b})); }

  [[nodiscard]] Groups merged() const {
    const auto result = passes::merge_duplicates(graph::Access::structure(graph), nullptr);
    Groups groups;
    for (std::size_t task = 0; result && task < result->tasks.size(); ++task) {
      const auto origins = result->stands_for[task];
      if (origins.size() > 1) groups.emplace_back(origins.begin(), origins.end());
    }
    return groups;
  }

  Graph graph;
  BufferId x = graph.buffer({8, 8}, Fill{1});
};

TEST_F(Duplicates, AreMergedAlongWholeChains) {
  const BufferId left = square(square(x));
  use(left, square(square(x)));
  EXPECT_EQ(merged(), (Groups{{0, 2}, {1, 3}}));
}

TEST_F(Duplicates, StayApartIfAnInputChangesBetweenThem) {
  const BufferId before = square(x);
  graph.add_op({.op = "neg", .in = {x}, .out = {x}});
  use(before, square(x));
  EXPECT_EQ(merged(), Groups{});
}

TEST_F(Duplicates, StayApartIfEitherResultIsChangedLater) {
  const std::array results{square(x), square(x), square(x)};
  for (const BufferId id : {results[0], results[2]}) {
    graph.add_op({.op = "neg", .in = {id}, .out = {id}});
    use(id, results[1]);
  }
  EXPECT_EQ(merged(), Groups{});
}

TEST_F(Duplicates, StayApartIfTheyReadOtherPartsOfABuffer) {
  const BufferId top = square(graph.view(x, 0, {{4, 4}}));
  use(top, square(graph.view(x, 64, {{4, 4}})));
  EXPECT_EQ(merged(), Groups{});
}

TEST_F(Duplicates, ThatNothingReadsAreStillRun) {
  square(x);
  square(x);
  EXPECT_EQ(merged(), Groups{});
}

TEST_F(Duplicates, ThatAreOpaqueAreStillRun) {
  Registry registry;
  registry.add({.name = "draw", .infer = [](const OpCall&) { return OpSignature{{{{8, 8}}}}; }});
  graph = Graph(registry);
  const BufferId first = graph.op("draw", {});
  use(first, graph.op("draw", {}));
  EXPECT_EQ(merged(), Groups{});
}

TEST_F(Duplicates, StayApartIfHoldingTheResultWouldTakeMoreMemory) {
  const BufferId column = graph.buffer({512, 1});
  const auto outer = [&](BufferId v) {
    return graph.op("matmul", {v, v}, {{"transpose_b", true}});
  };
  // Each large value can take over the storage of the one before it, unless the first is held.
  const auto chain_from = [&](BufferId v) {
    for (int i = 0; i < 2; ++i) v = graph.op("matmul", {outer(v), column});
    return v;
  };
  const BufferId end = chain_from(column);
  graph.output(graph.op("matmul", {outer(column), end}));
  const std::vector<PassSummary> passes = describe_passes(graph);
  EXPECT_LE(passes.back().peak_bytes, passes.front().peak_bytes);
}

TEST_F(Duplicates, LeaveAFunctionItsOwnBuffer) {
  const BufferId first = square(x);
  const BufferId second = square(x);
  use(first, x);
  float seen = 0;
  graph.add_task({.reads = {second}}, [&](const TaskContext& task) {
    task.stream.enqueue([&seen, values = task.data<float>(second)] { seen = values[63]; });
  });
  ASSERT_EQ(merged(), (Groups{{0, 1}}));
  EXPECT_TRUE(Launcher({.device = "cpu"}).run(graph, {.fusion = Fusion::kOn}).fused);
  EXPECT_EQ(seen, 8);
}

}  // namespace
}  // namespace launcher::testing
