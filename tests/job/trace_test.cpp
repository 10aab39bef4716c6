// Timelines of traced runs, and what `auto` says of its trials.
#include <algorithm>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

using Trace = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Trace);

// The two clocks are aligned, not the same.
constexpr double kSkewUs = 10;

TEST_P(Trace, IsOffUnlessAskedFor) {
  Graph graph;
  add_raise(graph, {}, flag());
  EXPECT_EQ(launcher().run(graph).timeline, nullptr);
}

TEST_P(Trace, ShowsTasksThatMeetAsOverlappingAndTheirJoinAfterThem) {
  for (const Mode mode : kParallelModes) {
    const Flag left = flag();
    const Flag right = flag();
    Graph graph;
    graph.set_name("meeting");
    const TaskId a = add_hold(graph, {.id = "a"}, left, right);
    const TaskId b = add_hold(graph, {.id = "b"}, right, left);
    graph.add_op({.id = "join", .op = "delay", .fields = {{"us", 300}}, .after = {a, b}});
    const auto timeline = launcher().run(graph, {.mode = mode, .trace = true}).timeline;

    ASSERT_NE(timeline, nullptr);
    EXPECT_EQ(timeline->name, "meeting");
    EXPECT_EQ(timeline->mode, mode);
    const std::vector<TimedTask>& tasks = timeline->tasks;
    ASSERT_EQ(tasks.size(), 3U);
    EXPECT_NE(tasks[0].stream, tasks[1].stream);
    for (const auto& [one, other] : {std::pair(tasks[0], tasks[1]), {tasks[1], tasks[0]}}) {
      // A kernel that is shorter than its own launch call is shown at the call's end.
      EXPECT_LT(one.run.begin_us, std::max(other.run.end_us, one.launch.end_us) + kSkewUs);
    }
    EXPECT_EQ(tasks[2].op, "delay");
    EXPECT_THAT(tasks[2].depends_on, UnorderedElementsAre(0, 1));
    EXPECT_EQ(tasks[2].waits_for.size(), 1U);
    EXPECT_GT(tasks[2].run.begin_us + kSkewUs, std::max(tasks[0].run.end_us, tasks[1].run.end_us));
    EXPECT_GT(tasks[2].run.length_us(), 200);
    for (const TimedTask& task : tasks) {
      EXPECT_LE(0, task.launch.begin_us);
      EXPECT_LE(task.launch.begin_us, task.run.begin_us);
      EXPECT_LE(task.run.end_us, timeline->elapsed_us + kSkewUs);
    }
  }
}

TEST_P(Trace, TellsTransfersHostTasksAndWhatDidNotRunApart) {
  std::vector<float> host(1000, 1);
  Graph graph;
  const BufferId x = graph.buffer({1000}, Temporary{});
  graph.upload(graph.wrap(host.data(), {1000}, Memory::kHost), x);
  const BufferId back = graph.op("download", {graph.op("sum", {x})});
  graph.add_host_task({.reads = {back}}, [](const TaskContext&) {});
  const TaskId broken =
      graph.add_task({}, [](const TaskContext&) { throw std::runtime_error("no"); });
  add_raise(graph, {.after = {broken}}, flag());

  for (const Mode mode : kFixedModes) {
    const auto timeline = launcher().submit(graph, {.mode = mode, .trace = true}).wait().timeline;
    ASSERT_NE(timeline, nullptr);
    std::vector<Activity> ran;
    for (const TimedTask& task : timeline->tasks) {
      if (task.ran) ran.push_back(task.activity);
    }
    EXPECT_THAT(ran, ElementsAre(Activity::kUpload, Activity::kCompute, Activity::kDownload,
                                 Activity::kHost));
    EXPECT_TRUE(timeline->tasks[0].pageable);
    EXPECT_EQ(timeline->tasks[1].read_bytes, 4000U);
    EXPECT_EQ(timeline->tasks[1].written_bytes, 4U);
  }
}

TEST_P(Trace, RunsEachTaskOnceAndIsNoTrial) {
  std::int32_t* value = words(1);
  Graph graph;
  graph.add_task({.traits = kReplayable}, [=](const TaskContext& task) {
    enqueue_mix(task.stream, value, value, value, 1);
  });
  const Program program = launcher().prepare(graph);
  launcher().run(program, {.trace = true});
  EXPECT_TRUE(launcher().trials(program).empty());

  std::int32_t expected = mix(0, 0, 1);
  JobResult result;
  for (int run = 0; run < 200 && !result.settled; ++run) {
    result = launcher().run(program, {.trace = run % 3 == 0});
    expected = mix(expected, expected, 1);
  }
  EXPECT_EQ(*value, expected);
  const std::vector<Trial> trials = launcher().trials(program);
  ASSERT_EQ(std::ranges::count(trials, true, &Trial::chosen), 1);
  EXPECT_EQ(std::ranges::find(trials, true, &Trial::chosen)->mode, result.mode);
}

}  // namespace
}  // namespace launcher::testing
