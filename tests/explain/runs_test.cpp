#include <gmock/gmock.h>

#include <array>

#include "explain/constructed.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

class Explaining : public OnEachDevice {};
LAUNCHER_ON_EACH_DEVICE(Explaining);

TEST_P(Explaining, LeavesExternalBuffersAsOneRunWould) {
  const std::shared_ptr<void> memory = launcher().allocate(4 * sizeof(float));
  const auto with_state = [&](Graph& graph) {
    return graph.wrap(static_cast<float*>(memory.get()), {4});
  };
  Graph fill;
  fill.add_op({.op = "copy",
               .in = {fill.buffer(Array({4}, std::vector<float>{1, 2, 3, 4}))},
               .out = {with_state(fill)}});
  launcher().run(fill);

  Graph graph;
  const BufferId state = graph.buffer({4}, External{});
  for (const std::size_t offset : {4, 8}) {
    const BufferId part = graph.view(state, offset, {{2}});
    graph.add_op({.op = "add", .in = {part, 10}, .out = {part}});
  }
  std::array<std::int32_t, 1> counter{7};
  const BufferId count = graph.wrap(counter.data(), {1}, Memory::kHost);
  graph.add_host_task({.reads = {count}, .writes = {count}},
                      [](const TaskContext& context) { ++*context.out<std::int32_t>(); });
  bool handled = false;
  explain(launcher(), graph,
          {.run = {.fusion = Fusion::kOff,
                   .bind = {{state, memory.get()}},
                   .on_done = [&](const JobResult&) { handled = true; }}});

  Graph read;
  read.output(read.op("copy", {with_state(read)}), "state");
  const JobResult result = launcher().run(read);
  EXPECT_THAT(result.output("state").values<float>(), ElementsAre(1, 12, 23, 14));
  EXPECT_EQ(counter[0], 8);
  EXPECT_FALSE(handled);
}

TEST_P(Explaining, FindsTheEdgesThatOnlyReuseABuffer) {
  Graph graph;
  const BufferId shared = graph.add_buffer({.name = "shared", .type = {{4}}});
  const BufferId other = graph.buffer({4});
  const BufferId scratch = graph.buffer({1000});
  const auto add = [&](TaskSpec spec) {
    graph.add_task(std::move(spec), [](const TaskContext&) {});
  };
  add({.writes = {shared}});
  add({.reads = {shared}, .writes = {other}});
  add({.writes = {shared, scratch}});
  add({.reads = {shared}, .writes = {shared}});
  add({.writes = {shared}, .after = {TaskId{3}}});
  add({.writes = {scratch}});
  add({.writes = {other}});
  const Evidence evidence =
      explain(launcher(), graph, {.run = {.mode = Mode::kThreads}, .scratch = {scratch}}).evidence;
  EXPECT_THAT(evidence.reuse_edges, ElementsAre(FieldsAre(1, 2, "shared"), FieldsAre(1, 6, "")));
  EXPECT_EQ(evidence.serial.timeline.tasks[2].written_bytes, 16U);
}

TEST_P(Explaining, LetsAutoSettleAndEndsInTheRequestedMode) {
  Graph graph;
  graph.add_op({.op = "delay", .fields = {{"us", 100}}});
  const Program program = launcher().prepare(graph);
  Probe last;
  const RunOnce run_once = [&](const Probe& probe) {
    last = probe;
    return launcher().run(program,
                          {.mode = probe.mode, .fusion = probe.fusion, .trace = probe.trace});
  };
  EXPECT_THAT(explain(launcher(), graph, program, run_once, {.patience = {}}).warnings,
              ElementsAre(HasSubstr("auto had not settled")));

  const Explanation result = explain(launcher(), graph, program, run_once);
  EXPECT_EQ(last.mode, Mode::kAuto);
  const auto chosen = std::ranges::find(result.evidence.trials, true, &Trial::chosen);
  ASSERT_NE(chosen, result.evidence.trials.end());
  EXPECT_EQ(result.evidence.chosen.timeline.mode, chosen->mode);
  EXPECT_THAT(codes_of(result), HasSubstr("dependency_chain"));
}

TEST_P(Explaining, ComparesAFusedRunWithUnfusedOnes) {
  Graph graph;
  graph.output(graph.op("tanh", {graph.op("mul", {graph.buffer({256}, Random{1}), 2})}));
  const Explanation result =
      explain(launcher(), graph, {.run = {.mode = Mode::kSerial, .fusion = Fusion::kOn}});
  EXPECT_EQ(result.evidence.serial.timeline.tasks.size(), 2U);
  EXPECT_THAT(report_text(result), HasSubstr("2 tasks into 1 kernel"));
}

TEST_P(Explaining, PassesOnWhatGoesWrong) {
  Graph graph;
  EXPECT_EQ(error_of([&] { explain(launcher(), graph); }),
            "invalid_argument: nothing to explain: the graph has no tasks");
  graph.add_host_task({}, [](const TaskContext&) { throw std::runtime_error("no such table"); });
  EXPECT_THAT(error_of([&] { explain(launcher(), graph); }), HasSubstr("no such table"));
  const RunOnce cancelled = [](const Probe&) { return JobResult{.state = JobState::kCancelled}; };
  EXPECT_THAT(error_of([&] { explain(launcher(), graph, launcher().prepare(graph), cancelled); }),
              HasSubstr("a run was cancelled"));
}

}  // namespace
}  // namespace launcher::testing
