// The first device call fails, then the second, and so on to the last.
#include "job/faulty_device.hpp"
#include "job/parts.hpp"
#include "passes/pipeline.hpp"
#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Pair;

// Contents, branches, a staged copy each way, a host task and an output.
Graph make_graph(std::vector<float>& host) {
  Graph graph;
  const BufferId x = graph.buffer({4}, Temporary{});
  graph.upload(graph.wrap(host.data(), {4}, Memory::kHost), x);
  const BufferId left = graph.op("mul", {x, graph.buffer({4}, Fill{2.0})});
  const BufferId right = graph.op("sum", {graph.buffer(Array({2}, std::vector<float>{3, 4}))});
  const BufferId total = graph.op("sum", {graph.op("add", {left, right})});
  graph.add_host_task({.reads = {graph.op("download", {right})}}, [](const TaskContext&) {});
  graph.output(total, "total");
  return graph;
}

// Whether the job was done.
bool run_and_check(job::Executor& executor, const Graph& graph, Mode mode, bool trace) {
  EventLog log;
  int ends = 0;
  RunOptions options = log.options(mode);
  options.trace = trace;
  options.on_done = [&](const JobResult&) { ++ends; };
  const JobResult result = Job(executor.submit(executor.prepare(graph), options, false)).wait();
  EXPECT_EQ(ends, 1);
  EXPECT_EQ(log.events().size(), graph.task_count());
  EXPECT_EQ(log.states().size(), graph.task_count());
  if (result.state != JobState::kDone) {
    EXPECT_THAT(result.error ? result.error->what() : "no error", HasSubstr("injected"));
    EXPECT_THAT(log.states(), Each(Pair(::testing::_, AnyOf("done", "failed", "skipped"))));
    return false;
  }
  EXPECT_EQ(result.output("total").at(0), 48);
  return true;
}

class Faults : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(OnceAndForGood, Faults, ::testing::Bool());

TEST_P(Faults, EveryJobEndsOnceAndNothingLeaks) {
  const bool for_good = GetParam();
  std::vector<float> host{1, 2, 3, 4};
  const Graph graph = make_graph(host);
  for (int failing = 0; !HasFailure(); ++failing) {
    SCOPED_TRACE(failing);
    FaultyDevice device(failing, for_good);
    try {
      job::Executor executor(device, {.threads = 2}, parts_with(passes::all()));
      int failures = 0;
      for (const Mode mode : kFixedModes)
        failures += run_and_check(executor, graph, mode, false) ? 0 : 1;
      failures += run_and_check(executor, graph, Mode::kReplay, true) ? 0 : 1;
      if (!for_good) {
        EXPECT_LE(failures, 1);
      }
      EXPECT_EQ(executor.status().jobs_open, 0U);
      EXPECT_EQ(executor.status().jobs_failed, static_cast<std::uint64_t>(failures));
    } catch (const Error& error) {
      EXPECT_STREQ(error.what(), "injected") << "while starting";
    }
    EXPECT_EQ(device.live_objects(), 0);
    if (!device.has_failed()) {
      EXPECT_GT(failing, 100);
      break;
    }
  }
}

// Stands for a pass that takes longer than anybody waits.
passes::StructurePtr fuse_until_stopped(const passes::StructurePtr& /*input*/,
                                        const std::atomic<bool>* stop) {
  EXPECT_TRUE(eventually([&] { return stop->load(); }));
  return nullptr;
}

TEST(SlowFusion, HoldsUpNeitherACancelNorAnUnfusedRunNorTheEnd) {
  Graph graph;
  graph.output(graph.op("neg", {graph.op("neg", {graph.buffer({1}, Fill{3})})}), "y");
  const auto device = device::open_device("cpu");
  const passes::Pass slow{"slow", fuse_until_stopped};
  job::Executor executor(*device, {.threads = 2}, parts_with({&slow, 1}));
  const auto program = executor.prepare(graph);
  const Job waiting(executor.submit(program, {.fusion = Fusion::kOn}, false));
  for (int run = 0; run < 3; ++run) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));  // Idle workers fall asleep.
    EXPECT_EQ(Job(executor.submit(program, {}, false)).wait().output("y").at(0), 3);
  }
  waiting.cancel();
  const JobResult result = waiting.wait();
  EXPECT_EQ(result.state, JobState::kCancelled);
  EXPECT_TRUE(result.task_states.empty());
}

}  // namespace
}  // namespace launcher::testing
