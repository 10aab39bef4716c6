// Buffers: their contents, the caller's own, transfers, and running out.
#include <numeric>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::HasSubstr;

using Buffers = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Buffers);

TEST_P(Buffers, EachRunStartsFromTheDeclaredContentsOrItsInputs) {
  Graph graph;
  const BufferId x = graph.buffer({1}, Fill{1});
  const BufferId step = graph.buffer(Array({1}, std::vector{10.0F}));
  graph.add_op({.op = "add", .in = {x, step}, .out = {x}});
  graph.output(x, "x");
  const Program program = launcher().prepare(graph);
  for (const Mode mode : kFixedModes) {
    const Array other({1}, std::vector{20.0F});
    EXPECT_EQ(launcher().run(program, {.mode = mode}).output("x").at(0), 11);
    EXPECT_EQ(launcher().run(program, {.mode = mode, .inputs = {{step, other}}}).output("x").at(0),
              21);
    EXPECT_EQ(launcher().run(program, {.mode = mode}).output("x").at(0), 11);
  }
  EXPECT_EQ(
      error_of([&] { launcher().run(program, {.inputs = {{x, Array({1}, std::vector{1.0})}}}); }),
      "invalid_argument: buffer \"#0\" is float32[1], but its input is float64[1]");
}

TEST_P(Buffers, ProgramsShareTheMemoryThatIsLentToThem) {
  Launcher own({.device = GetParam()});
  const std::shared_ptr<void> data = own.allocate(4096);
  const std::shared_ptr<void> arena = own.allocate(1U << 16U);
  const std::span lent(static_cast<std::byte*>(arena.get()), 1U << 16U);
  Graph start;
  start.add_op({.op = "neg",
                .in = {start.buffer({8}, Fill{-2})},
                .out = {start.wrap(static_cast<float*>(data.get()), {8})}});
  own.run(start);
  const std::size_t before = own.status().device_bytes;

  std::vector<Program> programs;
  for (const char* op : {"add", "mul"}) {
    Graph graph;
    const BufferId x = graph.wrap(static_cast<float*>(data.get()), {8});
    graph.output(graph.op("neg", {graph.op(op, {graph.op("neg", {x}), x})}), "y");
    programs.push_back(own.prepare(graph));
    EXPECT_GT(programs.back().lendable_bytes(), 0U);
  }
  for (const Mode mode : kFixedModes) {
    EXPECT_EQ(own.run(programs[0], {.mode = mode, .lent = lent}).output("y").at(7), 0);
    EXPECT_EQ(own.run(programs[1], {.mode = mode, .lent = lent}).output("y").at(7), 4);
  }
  EXPECT_LE(own.status().device_bytes, before);
  // Too little is not used.
  const JobResult apart = own.run(programs[1], {.mode = Mode::kReplay, .lent = lent.first(4)});
  EXPECT_EQ(apart.output("y").at(7), 4);
  EXPECT_EQ(error_of([&] { own.run(programs[1], {.lent = lent.subspan(4)}); }),
            "invalid_argument: the lent memory is not aligned to 256 bytes");
}

TEST_P(Buffers, OutputsStayValidAfterLaterRuns) {
  Graph graph;
  const BufferId x = graph.buffer({1}, Fill{1});
  graph.output(graph.op("neg", {x}), "y");
  const JobResult first = launcher().run(graph, {.mode = Mode::kReplay});
  graph.set_contents(x, Fill{2});
  EXPECT_EQ(launcher().run(graph, {.mode = Mode::kReplay}).output("y").at(0), -2);
  EXPECT_EQ(first.output("y").at(0), -1);
}

TEST_P(Buffers, EachRunUsesTheAddressesBoundForIt) {
  Graph graph;
  const BufferId x = graph.wrap<std::int32_t>(nullptr, {2});
  const BufferId second = graph.view(x, 4, {{1}, DType::kInt32});
  graph.add_op({.op = "add", .in = {second, 1}, .out = {second}});
  std::int32_t* values = words(40);
  for (const Mode mode : {Mode::kReplay, Mode::kAuto}) {
    for (std::size_t run = 0; run < 60; ++run) {
      launcher().run(graph,
                     {.mode = mode, .bind = {{x, values + (2 * (run % (run < 40 ? 20 : 2)))}}});
    }
  }
  EXPECT_EQ(values[0], 0);
  EXPECT_EQ(values[1], 24);
  EXPECT_EQ(values[3], 24);
  EXPECT_EQ(values[39], 4);
  EXPECT_THAT(error_of([&] { launcher().run(graph); }), HasSubstr("\"#0\" has no address"));
}

TEST_P(Buffers, OverlappingExternalBuffersAreRefusedIfOneIsWritten) {
  std::int32_t* values = words(8);
  Graph graph;
  const BufferId a = graph.wrap(values, {4});
  const BufferId b = graph.wrap(values + 2, {4});
  graph.op("add", {a, b});
  EXPECT_EQ(launcher().run(graph).state, JobState::kDone);
  graph.add_op({.op = "neg", .in = {b}, .out = {b}});
  EXPECT_THAT(error_of([&] { launcher().run(graph); }),
              HasSubstr("external buffers \"#0\" and \"#1\" overlap and one is written"));
}

TEST_P(Buffers, ATransferLargerThanTheStagingPoolArrivesWhole) {
  constexpr std::int64_t kCount = 20'000'003;
  std::vector<std::int32_t> source(kCount);
  std::vector<std::int32_t> target(kCount);
  std::iota(source.begin(), source.end(), 0);
  Graph graph;
  const BufferId there = graph.op("upload", {graph.wrap(source.data(), {kCount}, Memory::kHost)});
  graph.download(there, graph.wrap(target.data(), {kCount}, Memory::kHost));
  launcher().run(graph);
  EXPECT_TRUE(source == target);
}

TEST_P(Buffers, TransfersOverlapIndependentWork) {
  for (const Memory memory : {Memory::kHost, Memory::kPinned}) {
    for (const Mode mode : kParallelModes) {
      const Flag started = flag();
      const Flag copied = flag();
      Graph graph;
      add_hold(graph, {}, started, copied);
      const BufferId host = graph.add_buffer({{}, {{2'000'000}}, Fill{3}, memory});
      const BufferId back = graph.op("download", {graph.op("upload", {host})});
      graph.add_host_task({.reads = {back}}, [=](const TaskContext& task) {
        EXPECT_EQ(task.in<float>(0)[1'999'999], 3);
        EXPECT_TRUE(started.await());
        copied.raise();
      });
      EXPECT_EQ(launcher().run(graph, {.mode = mode}).mode, mode);
    }
  }
}

TEST_P(Buffers, TemporariesShareStorage) {
  constexpr std::int64_t kCount = 1 << 16;
  Graph graph;
  BufferId x = graph.buffer({kCount}, Fill{1});
  for (int i = 0; i < 1000; ++i) x = graph.op("add", {x, 1});
  graph.output(graph.op("max", {x}), "y");
  EXPECT_EQ(launcher().run(graph).output("y").at(0), 1001);
  EXPECT_LT(launcher().status().device_bytes, 4U * kCount * sizeof(float));
}

TEST_P(Buffers, RunningOutOfMemoryFailsThatJobAlone) {
  const Flag started = flag();
  const Flag go = flag();
  Graph bystander;
  add_hold(bystander, {}, started, go);
  const Job job = launcher().submit(bystander);
  ASSERT_TRUE(started.await());

  Graph huge;
  huge.op("neg", {huge.buffer({std::int64_t{1} << 40})});
  EventLog log;
  const Job doomed = launcher().submit(huge, log.options(Mode::kAuto));
  go.raise();
  const JobResult result = doomed.wait();
  ASSERT_TRUE(result.error);
  EXPECT_EQ(result.error->code(), ErrorCode::kOutOfMemory);
  EXPECT_THAT(result.error->what(),
              ::testing::ContainsRegex("asked for 8796093022208 bytes .* free"));
  EXPECT_EQ(log.states(), (States{{"neg#0", "skipped"}}));
  EXPECT_EQ(job.wait().state, JobState::kDone);
}

TEST_P(Buffers, TheCallerMayOverwriteAnOutputOfTheirOwnOnceOrderedAfterTheJob) {
  const Stream mine = stream();
  std::int32_t* value = words(1);
  Graph graph;
  const BufferId x = graph.wrap(value, {1});
  graph.add_op({.op = "delay", .in = {x}, .fields = {{"us", 5000}}});
  graph.add_op({.op = "add", .in = {x, 1}, .out = {x}});
  graph.output(x, "x");
  const Job job = launcher().submit(graph);
  job.order_before(mine);
  enqueue_mix(mine, value, value, value, 1000);
  EXPECT_EQ(job.wait().output("x").at(0), 1);
}

TEST_P(Buffers, ABurstOfRunsLeavesLittleMemoryBehind) {
  constexpr std::size_t kBytes = std::size_t{100} << 20U;
  const Flag go = flag();
  Graph graph;
  add_hold(graph, {.writes = {graph.buffer({kBytes / 4}, Temporary{})}}, flag(), go);
  const Program program = launcher().prepare(graph);
  for (int i = 0; i < 8; ++i) launcher().submit(program);
  EXPECT_TRUE(eventually([&] { return launcher().status().device_bytes == 8 * kBytes; }));
  go.raise();
  EXPECT_TRUE(eventually([&] { return launcher().status().device_bytes == 3 * kBytes; }));
}

TEST_P(Buffers, TrimFreesWhatABurstOfADroppedProgramLeft) {
  constexpr std::size_t kBytes = 4096;
  const Flag go = flag();
  Graph graph;
  add_hold(graph, {.writes = {graph.buffer({kBytes / 4}, Temporary{})}}, flag(), go);
  std::optional<Program> program = launcher().prepare(graph);
  std::vector<Job> jobs;
  jobs.reserve(24);
  for (int i = 0; i < 24; ++i) jobs.push_back(launcher().submit(*program));
  EXPECT_TRUE(eventually([&] { return launcher().status().device_bytes == 24 * kBytes; }));
  go.raise();
  for (const Job& job : jobs) job.wait();
  EXPECT_EQ(launcher().status().device_bytes, 24 * kBytes);
  program.reset();
  launcher().trim();
  EXPECT_TRUE(eventually([&] { return launcher().status().device_bytes == 16 * kBytes; }));
}

TEST_P(Buffers, MemoryGoesWithItsPlan) {
  Launcher own({.device = GetParam(), .max_cached_plans = 2});
  for (std::int64_t count = 1024; count < 1034; ++count) {
    Graph graph;
    graph.op("neg", {graph.buffer({count * 256})});
    own.run(graph);
  }
  EXPECT_EQ(own.status().plans_cached, 2U);
  EXPECT_TRUE(eventually([&] { return own.status().device_bytes == (1032 + 1033) * 2048UL; }));
}

TEST(PlanCache, IsBoundedInBytesButKeepsTheNewestPlanOfALivingGraph) {
  const auto chain = [](int tasks) {
    Graph graph;
    BufferId x = graph.buffer({1});
    for (int i = 0; i < tasks; ++i) x = graph.op("neg", {x});
    return graph;
  };
  Launcher own({.device = "cpu", .max_cached_plan_bytes = 1U << 20U});
  for (int tasks = 300; tasks < 310; ++tasks) own.run(chain(tasks));
  const std::size_t kept = own.status().plans_cached;
  EXPECT_GE(kept, 1U);
  EXPECT_LE(kept, 4U);
  {
    const Graph large = chain(5000);
    own.run(large);
    own.run(large, {.fusion = Fusion::kOff});
    EXPECT_EQ(own.status().plans_reused, 1U);
  }
  EXPECT_TRUE(eventually([&] {
    own.trim();
    return own.status().plans_cached == kept;
  }));
}

}  // namespace
}  // namespace launcher::testing
