// What a service needs of a launcher: priorities, others' memory and events, and giving up.
#include <thread>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using Sharing = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Sharing);

TEST_P(Sharing, EachPriorityHasStreamsOfItsOwn) {
  Graph graph;
  add_raise(graph, {}, flag());
  std::vector<int> streams;
  for (int priority = 0; priority <= kMaxPriority; ++priority) {
    EventLog log;
    RunOptions options = log.options(Mode::kThreads);
    options.priority = priority;
    launcher().run(graph, options);
    streams.push_back(log.events().at(0).stream);
  }
  EXPECT_THAT(streams, ::testing::ElementsAre(0, 256, 304));
  EXPECT_THAT([&] { launcher().submit(graph, {.priority = 3}); },
              ::testing::ThrowsMessage<Error>("priority must be from 0 to 2, not 3"));
}

TEST_P(Sharing, AJobWaitsForItsEventAndCanBeCancelledMeanwhile) {
  const Flag go = flag();
  const Flag ran = flag();
  Graph graph;
  add_raise(graph, {.id = "t"}, ran);
  Graph other;
  add_raise(other, {}, flag());
  launcher().run(other);

  const Stream producer = stream();
  const SharedEvent event(device().create_event(false));
  go.enqueue_await(producer);
  event.get()->record(producer);
  EventLog log;
  RunOptions options = log.options(Mode::kThreads);
  options.after_event = event;
  const Job dropped = launcher().submit(graph, options);
  const Job kept = launcher().submit(graph, {.after_event = event});
  dropped.cancel();
  EXPECT_EQ(dropped.wait().state, JobState::kCancelled);
  EXPECT_EQ(log.states(), (States{{"t", "cancelled"}}));
  EXPECT_FALSE(ran.is_raised());
  go.raise();
  EXPECT_EQ(kept.wait().state, JobState::kDone);
  EXPECT_TRUE(ran.is_raised());
}

TEST_P(Sharing, AllocatedMemoryKeepsItsValuesBetweenJobs) {
  const std::shared_ptr<void> kept = launcher().allocate(4 * sizeof(float));
  std::vector<float> host{1, 2, 3, 4};
  const std::shared_ptr<void> pinned = launcher().pin(host.data(), host.size() * sizeof(float));
  Graph load;
  load.upload(load.wrap(host.data(), {4}, Memory::kPinned),
              load.wrap(static_cast<float*>(kept.get()), {4}));
  launcher().run(load);
  Graph use;
  use.output(use.op("sum", {use.wrap(static_cast<float*>(kept.get()), {4})}), "sum");
  EXPECT_EQ(launcher().run(use).output("sum").values<float>()[0], 10);
  EXPECT_GT(launcher().free_bytes(), 0U);
  EXPECT_GT(launcher().device().processors, 0);
}

TEST_P(Sharing, AMadeUpHandleIsRefusedAndHarmsNothing) {
  const auto has_code = ::testing::Throws<Error>(::testing::Property(
      &Error::code, on_gpu() ? ErrorCode::kInvalidArgument : ErrorCode::kUnsupported));
  EXPECT_THAT([&] { launcher().open_memory({}, 0, 4); }, has_code);
  EXPECT_THAT([&] { launcher().open_event({}); }, has_code);
  Graph graph;
  add_raise(graph, {}, flag());
  EXPECT_EQ(launcher().run(graph).state, JobState::kDone);
}

TEST_P(Sharing, AbandoningEndsJobsWhileTheirWorkStillRuns) {
  const Flag started = flag();
  const Flag go = flag();
  const Flag later = flag();
  Graph graph;
  add_hold(graph, {.id = "stuck"}, started, go);
  Graph next;
  add_raise(next, {}, later);
  Launcher doomed({.device = GetParam(), .threads = 2});
  const Program program = doomed.prepare(next);
  const Job job = doomed.submit(graph);
  ASSERT_TRUE(started.await());
  doomed.abandon("out of time");

  const JobResult result = job.wait();
  ASSERT_TRUE(result.error);
  EXPECT_EQ(result.error->code(), ErrorCode::kDeviceLost);
  EXPECT_STREQ(result.error->what(), "out of time; in flight: \"stuck\"");
  EXPECT_THAT([&] { doomed.run(program); }, ::testing::ThrowsMessage<Error>("out of time"));
  EXPECT_TRUE(doomed.status().device_lost);
  EXPECT_FALSE(later.is_raised());
  go.raise();
}

TEST_P(Sharing, AbandoningEndsTheJobsOfEveryCompletionThread) {
  const Flag go = flag();
  Graph graph;
  add_hold(graph, {}, flag(), go);
  Launcher doomed({.device = GetParam(), .threads = 8});
  const Program program = doomed.prepare(graph);
  std::vector<Job> jobs;
  for (int i = 0; i < 16; ++i) std::thread([&] { jobs.push_back(doomed.submit(program)); }).join();
  doomed.abandon("out of time");
  for (const Job& job : jobs) {
    EXPECT_EQ(job.wait().error.value_or(Error(ErrorCode::kNotRun, "")).code(),
              ErrorCode::kDeviceLost);
  }
  go.raise();
}

}  // namespace
}  // namespace launcher::testing
