// Replay, auto and the plan cache.
#include <atomic>
#include <cmath>

#include "job/window.hpp"
#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;

using Modes = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Modes);

// A task that counts its calls, and whose work changes `*value` on every run.
void add_counted(Graph& graph, TaskSpec spec, std::atomic<int>& calls, std::int32_t* value) {
  graph.add_task(std::move(spec), [&calls, value](const TaskContext& task) {
    ++calls;
    enqueue_mix(task.stream, value, value, value, 1);
  });
}

std::int32_t after_runs(int runs) {
  std::int32_t value = 0;
  for (int i = 0; i < runs; ++i) value = mix(value, value, 1);
  return value;
}

TEST_P(Modes, OnlyALambdaDeclaredReplayableIsReplayed) {
  std::atomic<int> declared = 0;
  std::atomic<int> plain = 0;
  std::int32_t* values = words(2);
  Graph graph;
  add_counted(graph, {.traits = kReplayable}, declared, values);
  add_counted(graph, {.id = "plain"}, plain, values + 1);
  for (int run = 0; run < 5; ++run) {
    const JobResult result = launcher().run(graph, {.mode = Mode::kReplay});
    EXPECT_EQ(result.mode, Mode::kReplay);
    EXPECT_THAT(result.warnings,
                ElementsAre("replayed in part: task \"plain\" is not declared replayable"));
  }
  EXPECT_EQ(declared, 1);
  EXPECT_EQ(plain, 5);
  EXPECT_EQ(values[0], after_runs(5));
  EXPECT_EQ(values[1], after_runs(5));
}

TEST_P(Modes, ASettledReplayRunsOnTheCallersStreamAndLaterJobsWaitForIt) {
  std::int32_t* values = words(2);
  Graph graph;
  const BufferId x = graph.wrap<std::int32_t>(nullptr, {1}, Memory::kPinned);
  graph.add_task({.writes = {x}, .traits = kReplayable}, [=](const TaskContext& task) {
    auto* value = task.data<std::int32_t>(x);
    enqueue_mix(task.stream, value, value, value, 1);
  });
  const Program program = launcher().prepare(graph);
  const RunOptions options{.mode = Mode::kReplay, .bind = {{x, values}}};
  const Stream mine = stream();
  EXPECT_FALSE(launcher().try_replay(program, options, mine));
  launcher().run(program, options);
  EXPECT_FALSE(
      launcher().try_replay(program, {.mode = Mode::kReplay, .bind = {{x, values + 1}}}, mine));
  EXPECT_FALSE(launcher().try_replay(program, {.bind = {{x, values}}}, mine));

  const Flag go = flag();
  go.enqueue_await(mine);
  EXPECT_TRUE(launcher().try_replay(program, options, mine));
  EXPECT_TRUE(launcher().try_replay(program, options, stream()));
  const Job job = launcher().submit(program, options);
  EXPECT_FALSE(job.wait_for(std::chrono::milliseconds(20)));
  EXPECT_EQ(values[0], after_runs(1));
  go.raise();
  job.wait();
  EXPECT_EQ(values[0], after_runs(4));
  EXPECT_EQ(values[1], 0);
}

TEST_P(Modes, WithNothingToRecordReplayFallsBackAndSaysWhy) {
  Graph graph;
  graph.add_host_task({.id = "h"}, [](const TaskContext&) {});
  const JobResult result = launcher().run(graph, {.mode = Mode::kReplay});
  EXPECT_EQ(result.mode, Mode::kThreads);
  EXPECT_THAT(result.warnings,
              ElementsAre("not replayed: no task can be recorded; task \"h\" runs on the host"));
}

TEST_P(Modes, AFailedRecordingFallsBackAndRunsEachTaskOnce) {
  std::atomic<int> calls = 0;
  std::int32_t* value = words(1);
  Graph graph;
  add_counted(graph, {.traits = kReplayable}, calls, value);
  std::atomic<int> shy_calls = 0;
  graph.add_task({.id = "shy", .traits = kReplayable}, [&](const TaskContext&) {
    if (++shy_calls == 1) throw std::runtime_error("not now");
  });
  const JobResult result = launcher().run(graph, {.mode = Mode::kReplay});
  EXPECT_THAT(result.warnings,
              ElementsAre("not replayed: recording stopped at task \"shy\": not now"));
  EXPECT_EQ(result.mode, Mode::kThreads);
  EXPECT_EQ(*value, after_runs(1));
}

TEST_P(Modes, AutoRecordsNothingForAFirstRunAndNeverRunsATaskAnExtraTime) {
  std::atomic<int> calls = 0;
  std::int32_t* values = words(2);
  Graph graph;
  add_counted(graph, {.traits = kReplayable}, calls, values);
  add_counted(graph, {.traits = kReplayable}, calls, values + 1);
  EXPECT_EQ(launcher().run(graph).mode, Mode::kThreads);
  EXPECT_EQ(launcher().status().replays_recorded, 0U);
  for (int run = 1; run < 60; ++run) launcher().run(graph);
  EXPECT_TRUE(launcher().run(graph).settled);
  EXPECT_GT(launcher().status().replays_recorded, 0U);
  EXPECT_EQ(values[0], after_runs(61));
  EXPECT_EQ(values[1], after_runs(61));
}

TEST_P(Modes, AutoDoesNotRecordForAddressesThatNeverRecur) {
  Graph graph;
  const BufferId x = graph.wrap<std::int32_t>(nullptr, {1});
  graph.add_op({.op = "add", .in = {x, 1}, .out = {x}});
  for (int run = 0; run < 30; ++run) launcher().run(graph, {.bind = {{x, words(1)}}});
  EXPECT_EQ(launcher().status().replays_recorded, 0U);
}

TEST_P(Modes, TheSameStructureWithNewDataIsNotPlannedOrRecordedAgain) {
  const auto run = [&](float x, double factor) {
    Graph graph;
    graph.output(graph.op("mul", {graph.buffer(Array({1}, std::vector{x})), factor}), "y");
    return launcher().run(graph, {.mode = Mode::kReplay}).output("y").at(0);
  };
  EXPECT_EQ(run(1, 2), 2);
  EXPECT_EQ(run(5, 2), 10);
  EXPECT_EQ(launcher().status().plans_built, 1U);
  EXPECT_EQ(launcher().status().replays_recorded, 1U);
  EXPECT_EQ(run(5, 3), 15);
  EXPECT_FALSE(std::signbit(run(5, 0.0)));
  EXPECT_TRUE(std::signbit(run(5, -0.0)));
}

TEST_P(Modes, TwoReplaysOfOneProgramAtOnceShareNoMemory) {
  Graph graph;
  const BufferId x = graph.buffer({64, 512});
  const BufferId product = graph.op("matmul", {x, x}, {{"transpose_b", true}});
  graph.add_op({.op = "delay", .in = {product}, .fields = {{"us", 2000}}});
  graph.output(graph.op("max", {graph.op("matmul", {product, x})}), "y");
  const Program program = launcher().prepare(graph);
  std::vector<Job> jobs;
  for (int i = 0; i < 8; ++i) {
    const Array input({64, 512}, std::vector(64UL * 512, static_cast<float>(i)));
    jobs.push_back(launcher().submit(program, {.mode = Mode::kReplay, .inputs = {{x, input}}}));
  }
  for (int i = 0; i < 8; ++i) EXPECT_EQ(jobs[i].wait().output("y").at(0), 64 * 512 * i * i * i);
}

TEST(Window, ClosesOnTimeAsWellAsOnTasks) {
  job::Window window(true);
  window.add(1, 2);
  EXPECT_FALSE(window.is_full());
  window.add(1, 1e6);
  EXPECT_TRUE(window.is_full());
  EXPECT_TRUE(window.is_overlong());
}

}  // namespace
}  // namespace launcher::testing
