// What only a GPU can get wrong.
#include <cstdio>
#include <filesystem>
#include <thread>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Cuda = DeviceWork;
LAUNCHER_ON_GPU(Cuda);

// These run in a process of their own: a fault is for good, and settings are read once.
class CudaProcess : public OnEachDevice {
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (GTEST_FLAG_GET(internal_run_death_test).empty()) OnEachDevice::SetUp();
  }
};
LAUNCHER_ON_GPU(CudaProcess);

__global__ void store(int* address) { *address = 1; }

TEST_P(Cuda, ARefusedLaunchFailsOnlyItsTask) {
  std::int32_t* value = words(1);
  Graph graph;
  graph.add_task({.id = "wide"},
                 [=](const TaskContext& task) { store<<<1, 5000, 0, task.stream>>>(value); });
  graph.add_task({.id = "fine"},
                 [=](const TaskContext& task) { store<<<1, 1, 0, task.stream>>>(value); });
  EventLog log;
  EXPECT_EQ(launcher().submit(graph, log.options(Mode::kSerial)).wait().error->code(),
            ErrorCode::kTaskFailed);
  EXPECT_EQ(log.states(), (States{{"wide", "failed"}, {"fine", "done"}}));
  EXPECT_EQ(*value, 1);
}

TEST_P(Cuda, ACallThatCannotBeCapturedFallsBackAndNamesTheTask) {
  std::int32_t* value = words(1);
  Graph graph;
  graph.add_task({.id = "syncs", .traits = kReplayable}, [=](const TaskContext& task) {
    enqueue_mix(task.stream, value, value, value, 1);
    static_cast<void>(cudaStreamSynchronize(task.stream));
  });
  std::int32_t expected = 0;
  for (int run = 0; run < 5; ++run) {
    const JobResult result = launcher().run(graph, {.mode = Mode::kReplay});
    EXPECT_EQ(result.mode, Mode::kThreads);
    EXPECT_THAT(result.warnings,
                ElementsAre(HasSubstr("not replayed: recording stopped at task \"syncs\"")));
    expected = mix(expected, expected, 1);
  }
  EXPECT_EQ(*value, expected);
}

TEST_P(Cuda, AnotherThreadsSyncDuringACaptureLeavesTheProcessUsable) {
  std::int32_t* value = words(1);
  bool disturbed = false;
  Graph graph;
  graph.add_task({.id = "t", .traits = kReplayable}, [&](const TaskContext& task) {
    if (!std::exchange(disturbed, true)) std::thread(cudaDeviceSynchronize).join();
    enqueue_mix(task.stream, value, value, value, 1);
  });
  EXPECT_EQ(launcher().run(graph, {.mode = Mode::kReplay}).mode, Mode::kThreads);
  EXPECT_EQ(*value, mix(0, 0, 1));
  EXPECT_EQ(launcher().run(graph, {.mode = Mode::kReplay}).mode, Mode::kReplay);
}

TEST_P(Cuda, JobsDoNotBreakTheCallersOwnCapture) {
  const Stream mine = stream();
  Graph graph;
  graph.output(graph.op("neg", {graph.buffer({4}, Fill{2})}), "y");
  const Program program = launcher().prepare(graph);
  ASSERT_EQ(cudaStreamBeginCapture(mine, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_EQ(launcher().run(program).output("y").at(3), -2);
  EXPECT_EQ(error_of([&] { launcher().submit(program, {.after_stream = mine}); }),
            "invalid_argument: a job cannot be ordered against a stream that is being captured");
  cudaGraph_t captured = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(mine, &captured), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(captured), cudaSuccess);
}

TEST_P(Cuda, AFirstMatmulDoesNotWaitForAnotherJobsKernel) {
  Graph product;
  const BufferId x = product.buffer({96, 96}, Fill{1});
  product.output(product.op("matmul", {x, x}), "y");
  const Program program = launcher().prepare(product);
  const Flag started = flag();
  const Flag go = flag();
  Graph slow;
  add_hold(slow, {}, started, go);
  const Job job = launcher().submit(slow);
  ASSERT_TRUE(started.await());
  EXPECT_EQ(launcher().run(program).output("y").at(0), 96);
  go.raise();
  job.wait();
}

TEST_P(Cuda, RunsThatDoNotFitTogetherTakeTurns) {
  Graph graph;
  const auto count = static_cast<std::int64_t>(device().info().memory_bytes / 10 * 6);
  const BufferId huge = graph.add_buffer({{}, {{count}, DType::kUInt8}, Temporary{}});
  const TaskId writer = graph.add_task({.writes = {huge}}, [](const TaskContext&) {});
  graph.add_op({.op = "delay", .fields = {{"us", 200'000}}, .after = {writer}});
  const Job first = launcher().submit(graph);
  const Job second = launcher().submit(graph);
  EXPECT_EQ(first.wait().state, JobState::kDone);
  EXPECT_EQ(second.wait().state, JobState::kDone);
}

void fault_and_go_on() {
  {
    Launcher launcher({.device = "cuda:0"});
    Graph graph;
    graph.add_task({.id = "wild"},
                   [](const TaskContext& task) { store<<<1, 1, 0, task.stream>>>(nullptr); });
    graph.add_op({.id = "after", .op = "delay", .fields = {{"us", 1}}, .after = {TaskId{0}}});
    for (int run = 0; run < 2; ++run) {
      EventLog log;
      const JobResult result = launcher.submit(graph, log.options(Mode::kThreads)).wait();
      std::fprintf(stderr, "%s, %zu events: %s\n",
                   std::string(to_string(result.error->code())).c_str(), log.events().size(),
                   result.error->what());
    }
    std::fprintf(stderr, "lost: %d\n", static_cast<int>(launcher.status().device_lost));
  }
  std::_Exit(0);
}

TEST_P(CudaProcess, AFaultEndsEveryJobWithDeviceLost) {
  EXPECT_EXIT(fault_and_go_on(), ::testing::ExitedWithCode(0),
              "device_lost, 2 events: .*\"wild\".*device_lost, 2 events.*lost: 1");
}

void run_under_a_profiler() {
  const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  setenv("NVTX_INJECTION64_PATH", (programs / "../lib/libnvtx_spy.so").c_str(), 1);
  Launcher launcher({.device = "cuda:0"});
  Graph graph;
  graph.set_name("traced");
  graph.add_op({.id = "left", .op = "delay", .fields = {{"us", 1}}});
  launcher.submit(graph).wait();
  std::_Exit(0);
}

TEST_P(CudaProcess, AProfilerSeesJobsTasksThreadsAndStreamsByName) {
  EXPECT_EXIT(run_under_a_profiler(), ::testing::ExitedWithCode(0),
              AllOf(HasSubstr("[range job 1 traced]"), HasSubstr("[push left]"),
                    HasSubstr("[thread launcher-worker]"), HasSubstr("[stream launcher-s0]")));
}

}  // namespace
}  // namespace launcher::testing
