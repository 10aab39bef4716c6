// When a job runs fused, and what its caller then sees.
#include <algorithm>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;

using Fusing = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Fusing);

// total = sum(relu(x * 2) + 1)
Graph chain() {
  Graph graph;
  const BufferId x = graph.buffer(Array({4}, std::vector<float>{-1, 1, 2, 3}));
  const auto step = [&](const std::string& op, std::vector<Operand> in) {
    return graph.writes(graph.add_op({.id = op, .op = op, .in = std::move(in)})).front();
  };
  graph.output(step("sum", {step("add", {step("relu", {step("mul", {x, 2})}), 1})}), "total");
  return graph;
}

TEST_P(Fusing, FixedModesFuseOnlyWhenAskedAndEveryTaskGetsItsEvent) {
  const Graph graph = chain();
  for (const Mode mode : kFixedModes) {
    for (const Fusion fusion : {Fusion::kOn, Fusion::kAuto, Fusion::kOff}) {
      EventLog log;
      RunOptions options = log.options(mode);
      options.fusion = fusion;
      const JobResult result = launcher().submit(graph, options).wait();
      EXPECT_EQ(result.fused, fusion == Fusion::kOn);
      EXPECT_EQ(result.output("total").at(0), 16);
      std::vector<std::string> ids;
      for (const TaskEvent& event : log.events()) {
        EXPECT_EQ(graph.task_name(event.task), event.id);
        ids.push_back(event.id);
      }
      EXPECT_THAT(ids, ElementsAre("mul", "relu", "add", "sum"));
    }
  }
}

TEST_P(Fusing, AutoStartsUnfusedTriesBothFormsAndKeepsTheFaster) {
  const Program program = launcher().prepare(chain());
  EXPECT_FALSE(launcher().run(program).fused);
  const std::size_t one_form_bytes = launcher().status().device_bytes;
  JobResult result;
  ASSERT_TRUE(eventually([&] {
    result = launcher().run(program);
    EXPECT_EQ(result.output("total").at(0), 16);
    return result.settled;
  }));
  const std::vector<Trial> trials = launcher().trials(program);
  EXPECT_TRUE(std::ranges::any_of(trials, &Trial::fused));
  ASSERT_EQ(std::ranges::count(trials, true, &Trial::chosen), 1);
  const Trial& chosen = *std::ranges::find(trials, true, &Trial::chosen);
  EXPECT_EQ(chosen.fused, result.fused);
  for (const Trial& trial : trials) EXPECT_LE(chosen.elapsed_us, trial.elapsed_us * 1.02);
  EXPECT_LE(launcher().status().device_bytes, one_form_bytes);
}

TEST_P(Fusing, AFailedTrialEndsTheFusedForm) {
  Graph graph = chain();
  std::atomic<bool> broken = false;
  graph.add_host_task({}, [&](const TaskContext&) {
    if (broken) throw std::runtime_error("broken");
  });
  const Program program = launcher().prepare(graph);
  ASSERT_TRUE(eventually([&] { return launcher().run(program).fused; }));
  broken = true;
  EXPECT_EQ(launcher().submit(program).wait().state, JobState::kFailed);
  broken = false;
  const JobResult result = launcher().run(program);
  EXPECT_FALSE(result.fused);
  EXPECT_TRUE(result.settled);
}

TEST_P(Fusing, ItCanBeCompiledAheadOfAnyRun) {
  const Program program = launcher().prepare(chain());
  ASSERT_TRUE(eventually([&] { return launcher().fuse_ahead(program); }));
  const JobResult result = launcher().run(program, {.fusion = Fusion::kOn});
  EXPECT_TRUE(result.fused);
  EXPECT_EQ(result.output("total").at(0), 16);
}

TEST_P(Fusing, ProgramsThatAskAtOnceAreCompiledInTheirTurn) {
  std::vector<Program> programs;
  for (std::int64_t size = 1; size <= 24; ++size) {
    Graph graph;
    graph.output(graph.op("neg", {graph.op("relu", {graph.buffer({size}, Fill{2})})}));
    programs.push_back(launcher().prepare(graph));
  }
  const auto is_ready = [&](const Program& program) { return launcher().fuse_ahead(program); };
  EXPECT_EQ(std::ranges::count_if(programs, is_ready), 0);
  ASSERT_TRUE(eventually([&] { return is_ready(programs.back()); }));
  // One other may still be under way.
  EXPECT_GE(std::ranges::count_if(programs, is_ready), 23);
}

TEST_P(Fusing, TurnedOffItIsNeverTried) {
  const Program program = launcher().prepare(chain());
  ASSERT_TRUE(
      eventually([&] { return launcher().run(program, {.fusion = Fusion::kOff}).settled; }));
  EXPECT_TRUE(std::ranges::none_of(launcher().trials(program), &Trial::fused));
}

TEST_P(Fusing, ATimelineNamesWhatAKernelStandsFor) {
  const auto timeline = launcher().run(chain(), {.fusion = Fusion::kOn, .trace = true}).timeline;
  ASSERT_EQ(timeline->tasks.size(), 1U);
  EXPECT_THAT(timeline->tasks[0].fused, ElementsAre("mul", "relu", "add", "sum"));
}

}  // namespace
}  // namespace launcher::testing
