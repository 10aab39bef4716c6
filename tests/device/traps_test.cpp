// Ways in which streams, events and flow graphs catch out those who drive them.
#include <ctime>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using namespace std::chrono_literals;

using Traps = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Traps);

Graph diamond(Flag flag) {
  Graph graph;
  const TaskId top = add_raise(graph, {}, flag);
  const TaskId left = add_raise(graph, {.after = {top}}, flag);
  add_raise(graph, {.after = {left, add_raise(graph, {.after = {top}}, flag)}}, flag);
  return graph;
}

TEST_P(Traps, AnEventIsNotReusedWhileAWaitOnItIsStillToCome) {
  const Flag started = flag();
  const Flag go = flag();
  const Flag launch = flag();
  const Flag consumed = flag();
  Graph graph;
  const TaskId producer = add_hold(graph, {}, started, go);
  const TaskId late = graph.add_task({}, [=](const TaskContext&) { EXPECT_TRUE(launch.await()); });
  // At most one of them is on the producer's stream.
  for (int i = 0; i < 3; ++i) add_raise(graph, {.after = {producer, late}}, consumed);
  const Graph other = diamond(flag());
  const Stream mine = stream();
  const Job job = launcher().submit(graph, {.mode = Mode::kThreads});
  ASSERT_TRUE(started.await());

  for (int i = 0; i < 20; ++i) launcher().run(other, {.mode = Mode::kThreads});
  launch.raise();
  job.order_before(mine);  // It returns once all is launched.
  EXPECT_FALSE(job.wait_for(20ms));
  EXPECT_FALSE(consumed.is_raised());
  go.raise();
  EXPECT_EQ(job.wait().state, JobState::kDone);
  EXPECT_TRUE(consumed.is_raised());
}

TEST_P(Traps, APageableCopyBehindAKernelHoldsNoWorker) {
  Launcher own({.device = GetParam(), .threads = 1});
  const Flag started = flag();
  const Flag go = flag();
  float copy = 0;
  Graph graph;
  const BufferId word = graph.buffer({1}, Fill{7});
  add_hold(graph, {.reads = {word}, .writes = {word}}, started, go);
  graph.download(word, graph.wrap(&copy, {1}, Memory::kHost));
  const Job job = own.submit(graph, {.mode = Mode::kSerial});
  ASSERT_TRUE(started.await());
  // A wait with a timeout launches nothing itself.
  EXPECT_TRUE(own.submit(diamond(flag()), {.mode = Mode::kThreads}).wait_for(5s));
  go.raise();
  job.wait();
  EXPECT_EQ(copy, 7);
}

TEST_P(Traps, ALongWaitBurnsNoCore) {
  Graph graph;
  graph.add_op({.op = "delay", .fields = {{"us", 1'000'000}}});
  const Program program = launcher().prepare(graph);
  const std::clock_t before = std::clock();  // Of all threads, so one that spins would take 1 s.
  launcher().run(program);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC * 3 / 4);
}

TEST_P(Traps, ATaskMayDropTheLastHandleOfItsOwnProgram) {
  Launcher own({.device = GetParam(), .threads = 1, .max_cached_plans = 0});
  for (std::uint64_t done = 1; done <= 20; ++done) {
    const Flag submitted = flag();
    std::optional<Program> program;
    {
      Graph graph = diamond(flag());
      graph.add_task({.writes = {graph.buffer({1}, Temporary{})}, .after = {TaskId{3}}},
                     [&](const TaskContext&) {
                       EXPECT_TRUE(submitted.await());
                       program.reset();
                     });
      own.submit(program.emplace(own.prepare(graph)), {.mode = Mode::kThreads});
    }
    submitted.raise();
    ASSERT_TRUE(eventually([&] { return own.status().jobs_done == done; }));
  }
  EXPECT_TRUE(eventually([&] {
    own.prepare(Graph());  // Memory is looked over when a plan leaves the cache.
    return own.status().device_bytes == 0;
  }));
}

// A long, thin product is split along its sum, through cuBLAS's workspace.
TEST_P(Traps, MatmulsThatRunAtOnceShareNoWorkspace) {
  const std::int64_t length = on_gpu() ? 65536 : 256;
  Graph graph;
  const BufferId ones = graph.buffer({length, 32}, Fill{1});
  for (int i = 0; i < 8; ++i) {
    graph.output(graph.op("matmul", {graph.buffer({32, length}, Fill{i}), ones}),
                 std::to_string(i));
  }
  for (const Mode mode : kParallelModes) {
    const std::array jobs{launcher().submit(graph, {.mode = mode}),
                          launcher().submit(graph, {.mode = mode})};
    for (const Job& job : jobs) {
      const JobResult result = job.wait();
      for (int i = 0; i < 8; ++i) {
        const auto values = result.output(std::to_string(i)).values<float>();
        EXPECT_THAT(std::vector(values.begin(), values.end()),
                    ::testing::Each(static_cast<float>(i * length)));
      }
    }
  }
}

}  // namespace
}  // namespace launcher::testing
