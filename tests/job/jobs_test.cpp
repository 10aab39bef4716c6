// How jobs end: events, failures, cancelling and handlers.
#include <tbb/task_group.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Jobs = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Jobs);

void explode(const TaskContext& /*context*/) { throw std::runtime_error("boom"); }

TEST_P(Jobs, AnEmptyGraphEnds) {
  Graph graph;
  graph.output(graph.buffer({1}, Fill{3}), "x");
  for (const Mode mode : kFixedModes)
    EXPECT_EQ(launcher().run(graph, {.mode = mode}).output("x").at(0), 3);
}

TEST_P(Jobs, FailedTaskSkipsOnlyItsDependents) {
  for (const Mode mode : kFixedModes) {
    for (const bool on_host : {false, true}) {
      const Flag ran = flag();
      const Flag never = flag();
      Graph graph;
      const TaskId first = add_raise(graph, {.id = "first"}, flag());
      const TaskSpec spec{.id = "bad", .after = {first}};
      const TaskId bad =
          on_host ? graph.add_host_task(spec, explode) : graph.add_task(spec, explode);
      const TaskId child = add_raise(graph, {.id = "child", .after = {bad}}, never);
      const TaskId other = add_raise(graph, {.id = "other", .after = {first}}, ran);
      add_raise(graph, {.id = "join", .after = {child, other}}, never);

      EventLog log;
      const JobResult result = launcher().submit(graph, log.options(mode)).wait();
      EXPECT_EQ(result.state, JobState::kFailed);
      EXPECT_EQ(error_of([&] { launcher().run(graph, {.mode = mode}); }),
                "task_failed: task \"bad\" failed: boom");
      EXPECT_EQ(log.states(), (States{{"first", "done"},
                                      {"bad", "failed"},
                                      {"child", "skipped"},
                                      {"other", "done"},
                                      {"join", "skipped"}}));
      EXPECT_TRUE(ran.is_raised());
      EXPECT_FALSE(never.is_raised());
    }
  }
}

TEST_P(Jobs, UsingAnUndeclaredBufferFailsTheTask) {
  Graph graph;
  const BufferId x = graph.buffer({1});
  graph.add_task({.id = "t"}, [=](const TaskContext& task) { static_cast<void>(task.data(x)); });
  EXPECT_THAT(error_of([&] { launcher().run(graph); }),
              HasSubstr("neither its reads nor its writes"));
}

TEST_P(Jobs, NotifySendsTheEventWhileTheJobGoesOnButNotBeforeTheTaskEnds) {
  for (const Mode mode : kFixedModes) {
    const Flag started = flag();
    const Flag go = flag();
    const Flag finish = flag();
    Graph graph;
    const TaskId first = add_raise(graph, {.id = "first"}, flag());
    const TaskId loud =
        add_hold(graph, {.id = "loud", .after = {first}, .notify = true}, started, go);
    add_hold(graph, {.id = "last", .after = {loud}}, flag(), finish);
    EventLog log;
    const Job job = launcher().submit(graph, log.options(mode));
    ASSERT_TRUE(started.await());
    EXPECT_FALSE(log.states().contains("loud"));
    go.raise();
    EXPECT_TRUE(
        eventually([&] { return log.states() == States{{"first", "done"}, {"loud", "done"}}; }));
    finish.raise();
    EXPECT_EQ(job.wait().mode, mode);
  }
}

TEST_P(Jobs, CancelDropsWhatIsNotLaunchedAndWaitsForTheRest) {
  for (const Mode mode : kFixedModes) {
    const Flag started = flag();
    const Flag go = flag();
    const Flag end = flag();
    Graph graph;
    TaskId last = add_hold(graph, {.id = "held"}, started, go);
    for (int i = 0; i < 200; ++i) {
      last = graph.add_op({.op = "delay", .fields = {{"us", 10'000}}, .after = {last}});
    }
    add_raise(graph, {.id = "end", .after = {last}}, end);
    EventLog log;
    const Job job = launcher().submit(graph, log.options(mode));
    ASSERT_TRUE(started.await());
    job.cancel();
    EXPECT_FALSE(job.wait_for(std::chrono::milliseconds(2))) << "work in flight owns its memory";
    go.raise();
    EXPECT_EQ(job.wait().state, JobState::kCancelled);
    EXPECT_EQ(log.events().size(), 202U);
    EXPECT_EQ(log.states()["held"], "done");
    EXPECT_EQ(log.states()["end"], "cancelled");
    EXPECT_FALSE(end.is_raised());
  }
}

TEST_P(Jobs, ASlowHandlerDelaysNoOtherJobAndMayUseTheLauncher) {
  const Flag entered = flag();
  const Flag go = flag();
  Graph graph;
  add_raise(graph, {}, flag());
  std::atomic<int> calls = 0;
  const Job slow = launcher().submit(graph, {.on_done = [&](const JobResult&) {
                                       entered.raise();
                                       EXPECT_TRUE(go.await());
                                       launcher().run(graph);
                                       ++calls;
                                     }});
  ASSERT_TRUE(entered.await());
  launcher().run(graph, {.on_done = [&](const JobResult&) { ++calls; }});
  EXPECT_EQ(calls, 1);
  go.raise();
  slow.wait();
  EXPECT_EQ(calls, 2);
}

TEST_P(Jobs, WhatAHandlerThrowsBecomesAWarning) {
  std::promise<Job> self;
  const auto own_job = self.get_future().share();
  self.set_value(
      launcher().submit(Graph(), {.on_done = [=](const JobResult&) { own_job.get().wait(); }}));
  EXPECT_THAT(own_job.get().wait().warnings,
              ElementsAre(HasSubstr("a handler threw: a handler cannot wait for its own job")));
}

TEST_P(Jobs, PastTheLimitSubmitIsRefused) {
  Launcher own({.device = GetParam(), .max_jobs = 1});
  const Flag go = flag();
  Graph graph;
  add_hold(graph, {}, flag(), go);
  const Job job = own.submit(graph);
  EXPECT_THAT(error_of([&] { own.submit(graph); }), ::testing::StartsWith("busy: "));
  go.raise();
  job.wait();
  EXPECT_EQ(own.run(graph).state, JobState::kDone);
  EXPECT_EQ(own.status().jobs_done, 2U);
}

TEST_P(Jobs, MoreJobsThanStreamsAllEndBeforeTheLauncherDoes) {
  const Flag go = flag();
  Graph graph;
  for (int i = 0; i < 8; ++i) add_hold(graph, {}, flag(), go);
  std::atomic<int> done = 0;
  std::optional<Job> last;
  std::optional<Program> program;
  {
    Launcher own({.device = GetParam()});
    program = own.prepare(graph);
    for (int i = 0; i < 100; ++i) {
      last = own.submit(*program, {.mode = Mode::kThreads, .on_done = [&](const JobResult& result) {
                                     done += result.state == JobState::kDone ? 1 : 0;
                                   }});
    }
    last->cancel();
    go.raise();
  }
  EXPECT_EQ(done, 99);
  EXPECT_EQ(last->wait().state, JobState::kCancelled);
  EXPECT_EQ(error_of([&] { launcher().run(*program); }),
            "invalid_argument: the program was not prepared by this launcher");
}

TEST_P(Jobs, AJobThatWaitsForStreamsIsCancelledAtOnce) {
  const Flag go = flag();
  Graph wide;
  const TaskId gate = wide.add_host_task({}, [=](const TaskContext&) { EXPECT_TRUE(go.await()); });
  for (int i = 0; i < 31; ++i) wide.add_task({.after = {gate}}, [](const TaskContext&) {});
  std::vector<Job> jobs;
  std::generate_n(std::back_inserter(jobs), 9, [&] { return launcher().submit(wide); });
  jobs.back().cancel();
  EXPECT_EQ(jobs.back().wait().state, JobState::kCancelled);
  go.raise();
}

TEST_P(Jobs, BlockedHostTasksDelayNoJobThatHasNone) {
  const Flag go = flag();
  std::atomic<int> blocked = 0;
  Graph busy;
  for (int i = 0; i < 4; ++i) {
    busy.add_host_task({}, [&](const TaskContext&) {
      ++blocked;
      EXPECT_TRUE(go.await());
    });
  }
  const Job job = launcher().submit(busy);
  ASSERT_TRUE(eventually([&] { return blocked == 4; }));
  Graph other;
  other.output(other.add_buffer({{}, {{1}}, Fill{5}, Memory::kHost}), "x");
  EXPECT_EQ(launcher().run(other).output("x").at(0), 5);
  go.raise();
  job.wait();
}

TEST_P(Jobs, MoreHandlersThanThreadsMayEachRunAJobWithHandlers) {
  std::atomic<int> entered = 0;
  std::atomic<int> inner = 0;
  const auto on_done = [&](const JobResult&) {
    ++entered;
    EXPECT_TRUE(eventually([&] { return entered >= 8; }));
    launcher().run(Graph(), {.on_done = [&](const JobResult&) { ++inner; }});
  };
  std::vector<Job> jobs;
  std::generate_n(std::back_inserter(jobs), 16,
                  [&] { return launcher().submit(Graph(), {.on_done = on_done}); });
  ASSERT_TRUE(eventually([&] { return inner == 16; }));
  for (const Job& job : jobs) job.wait();
}

TEST_P(Jobs, CancellingTheCallersOwnTbbWorkCancelsNothingOfOurs) {
  for (int round = 0; round < 30; ++round) {
    Graph graph;
    const TaskId left = add_raise(graph, {}, flag());
    add_raise(graph, {.after = {left, add_raise(graph, {}, flag())}}, flag());
    const Program program = launcher().prepare(graph);
    tbb::task_group group;
    group.run_and_wait([&] {
      launcher().run(program, {.mode = Mode::kThreads});
      group.cancel();
      ASSERT_TRUE(
          launcher().submit(program, {.mode = Mode::kThreads}).wait_for(std::chrono::seconds(8)));
    });
  }
}

TEST(CpuJobs, AFaultOnAStreamFailsTheJobAndNamesTheTasksInFlight) {
  Launcher launcher({.device = "cpu"});
  Graph graph;
  const TaskId bad = graph.add_task({.id = "bad"}, [](const TaskContext& task) {
    task.stream.enqueue([] { throw std::runtime_error("fault"); });
  });
  graph.add_host_task({.id = "after", .after = {bad}}, [](const TaskContext&) { FAIL(); });
  for (const Mode mode : {Mode::kSerial, Mode::kThreads}) {
    EventLog log;
    const JobResult result = launcher.submit(graph, log.options(mode)).wait();
    ASSERT_TRUE(result.error);
    EXPECT_STREQ(result.error->what(), "fault; in flight: \"bad\"");
    EXPECT_EQ(log.states(), (States{{"bad", "failed"}, {"after", "skipped"}}));
  }
  Graph next;
  next.output(next.op("neg", {next.buffer({1}, Fill{1})}), "y");
  EXPECT_EQ(launcher.run(next).output("y").at(0), -1);
}

}  // namespace
}  // namespace launcher::testing
