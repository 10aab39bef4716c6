// `while`, `if` and `repeat`, in every mode.
#include "launcher/explain.hpp"
#include "launcher/inspect.hpp"
#include "support/errors.hpp"
#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::array kAllModes{Mode::kSerial, Mode::kThreads, Mode::kReplay, Mode::kAuto};

using Loops = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Loops);

struct Builder {
  BufferId number(std::int64_t value, std::string name = {}) {
    return graph.add_buffer({std::move(name), {{}, DType::kInt64}, Fill{value}});
  }
  void set(BufferId to, const char* op, std::vector<Operand> in) {
    graph.add_op({.op = op, .in = std::move(in), .out = {to}});
  }

  Graph graph;
};

// Counts the steps of the Collatz sequence from "n" to 1.
Graph collatz(std::int64_t max_rounds) {
  Builder b;
  Graph& graph = b.graph;
  const BufferId n = b.number(27, "n");
  const BufferId odd_steps = b.number(0, "odd");
  const BufferId go = b.number(0, "go");
  const auto decide = [&] { b.set(go, "sub", {n, 1}); };
  decide();
  const Body step = [&] {
    const BufferId half = graph.op("div", {n, 2});
    const Body up = [&] {
      b.set(n, "add", {graph.op("mul", {n, 3}), 1});
      b.set(odd_steps, "add", {odd_steps, 1});
    };
    graph.add_if(graph.op("not_equal", {graph.op("mul", {half, 2}), n}), up,
                 [&] { b.set(n, "copy", {half}); });
    decide();
  };
  graph.add_while(go, max_rounds, step, {.id = "walk"});
  graph.output(odd_steps);
  return graph;
}

// It ends by itself within a few seconds, should a cancel fail.
Graph long_loop() {
  Builder b;
  const BufferId count = b.number(0);
  const Body inner = [&] { b.graph.add_op({.op = "delay", .fields = {{"us", 1000}}}); };
  const Body outer = [&] {
    b.graph.add_repeat(3, inner);
    b.set(count, "add", {count, 1});
  };
  b.graph.add_repeat(2000, outer, {.id = "long"});
  b.graph.add_op({.id = "next", .op = "neg", .in = {count}});
  return b.graph;
}

TEST_P(Loops, NestedBodiesRunAsOftenAsTheirConditionsSay) {
  const Graph graph = collatz(111);
  for (const Mode mode : kAllModes) {
    for (const Fusion fusion : {Fusion::kOff, Fusion::kOn}) {
      for (const auto [start, rounds, odd] : {std::array{27, 111, 41}, {1, 0, 0}, {6, 8, 2}}) {
        SCOPED_TRACE(std::string(to_string(mode)) + " from " + std::to_string(start));
        EventLog log;
        RunOptions options = log.options(mode);
        options.fusion = fusion;
        options.inputs = {{BufferId{0}, Array({}, std::vector<std::int64_t>{start})}};
        const JobResult result = launcher().run(graph, options);
        EXPECT_THAT(result.warnings, IsEmpty());
        EXPECT_EQ(result.fused, fusion == Fusion::kOn);
        EXPECT_TRUE(mode == Mode::kAuto || result.mode == mode);
        EXPECT_EQ(result.output("odd").at(0), odd);
        EXPECT_EQ(result.loops.at(0).rounds, rounds);
        EXPECT_EQ(log.states(), (States{{"sub#0", "done"}, {"walk", "done"}}));
        EXPECT_EQ(log.events().back().rounds, rounds);
      }
    }
  }
}

TEST_P(Loops, AutoReplaysALoopFromItsFirstRunAndSettles) {
  const Program program = launcher().prepare(collatz(200));
  EXPECT_EQ(launcher().run(program).mode, Mode::kReplay);
  EXPECT_TRUE(eventually([&] {
    const JobResult result = launcher().run(program);
    EXPECT_EQ(result.output("odd").at(0), 41);
    EXPECT_EQ(result.mode, Mode::kReplay);
    return result.settled;
  }));
}

TEST_P(Loops, PassingMaxRoundsFailsTheJobAndTheNextRunStartsAfresh) {
  const Graph graph = collatz(110);
  for (const Mode mode : kFixedModes) {
    EventLog log;
    const JobResult result = launcher().submit(graph, log.options(mode)).wait();
    ASSERT_TRUE(result.error);
    EXPECT_STREQ(
        result.error->what(),
        R"(task "walk" failed: its condition "go" still holds after 110 rounds, which is its "max_rounds")");
    EXPECT_EQ(log.states().at("walk"), "failed");
    const Array six({}, std::vector<std::int64_t>{6});
    EXPECT_EQ(launcher().run(graph, {.mode = mode, .inputs = {{BufferId{0}, six}}}).loops[0].rounds,
              8);
  }
}

TEST_P(Loops, AConditionOfAnyTypeHoldsUnlessItIsZero) {
  Builder b;
  const BufferId seen = b.number(0, "seen");
  const Body count = [&] { b.set(seen, "add", {seen, 1}); };
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    for (const double value : {0.0, -0.0, 0.5})
      b.graph.add_if(b.graph.add_buffer({{}, {{1}, dtype}, Fill{value}}), count);
  }
  b.graph.add_if(b.number(INT64_MIN), count);
  for (const Memory memory : {Memory::kDevice, Memory::kPinned, Memory::kHost}) {
    b.graph.add_if(b.graph.add_buffer({{}, {{}, DType::kBool}, Fill{}, memory}), {}, count);
  }
  b.graph.add_repeat(0, count);
  b.graph.add_repeat(5, {});
  b.graph.output(seen);
  for (const Mode mode : kFixedModes) {
    const JobResult result = launcher().run(b.graph, {.mode = mode});
    EXPECT_EQ(result.output("seen").at(0), 7);
    EXPECT_EQ(result.mode, mode);
  }
}

TEST_P(Loops, ACancelEndsALoopBetweenRounds) {
  const Graph graph = long_loop();
  for (const Mode mode : kFixedModes) {
    EventLog log;
    const Job job = launcher().submit(graph, log.options(mode));
    ASSERT_TRUE(eventually([&] {
      const std::vector<LoopCount> loops = job.running_loops();
      return !loops.empty() && loops[0].rounds > 0;
    }));
    job.cancel();
    const JobResult result = job.wait();
    EXPECT_EQ(result.state, JobState::kCancelled);
    EXPECT_LT(result.loops.at(0).rounds, 2000);
    EXPECT_EQ(log.states(), (States{{"long", "cancelled"}, {"next", "cancelled"}}));
    EXPECT_EQ(result.task_states.at(0), TaskState::kFailed);
  }
}

TEST_P(Loops, AnIndexOutOfRangeEndsTheLoopAndNamesItsTask) {
  Builder b;
  const BufferId at = b.number(0, "at");
  const BufferId table = b.graph.buffer({4});
  const Body step = [&] {
    b.graph.add_op({.id = "look", .op = "take", .in = {table, at}});
    b.set(at, "add", {at, 1});
  };
  b.graph.add_repeat(200'000, step, {.id = "scan"});
  for (const Mode mode : kFixedModes) {
    const JobResult result = launcher().submit(b.graph, {.mode = mode}).wait();
    ASSERT_TRUE(result.error);
    EXPECT_STREQ(
        result.error->what(),
        R"(task "look" in "scan" failed: an index in "at" is out of range for float32[4])");
    EXPECT_LT(result.loops.at(0).rounds, 200'000);
  }
}

TEST_P(Loops, OneThatIsCutShortLeavesTheCallersMemoryAsItWas) {
  for (const Mode mode : kAllModes) {
    for (const std::string_view cause : {"limit", "index", "cancel", "none"}) {
      SCOPED_TRACE(::testing::Message() << cause << " in " << to_string(mode));
      const std::shared_ptr<void> kept = launcher().allocate(sizeof(std::int64_t), Memory::kPinned);
      auto* value = static_cast<std::int64_t*>(kept.get());
      *value = -1;
      Builder b;
      const BufferId count = b.number(0);
      const BufferId go = b.number(1);
      const BufferId table = b.graph.buffer({cause == "index" ? 2 : 9000});
      const Body step = [&] {
        b.set(count, "add", {count, 1});
        b.graph.op("take", {table, count});
        b.graph.add_op({.op = "delay", .fields = {{"us", 1000}}});
        b.set(go, "sub", {count, cause == "cancel" ? 5000 : 5});
      };
      b.graph.add_while(go, cause == "limit" ? 3 : 5000, step);
      const BufferId out =
          b.graph.add_buffer({{}, {{}, DType::kInt64}, External{value}, Memory::kPinned});
      b.graph.download(b.graph.op("mul", {count, 2}), out);
      const Job job = launcher().submit(b.graph, {.mode = mode});
      if (cause == "cancel") {
        ASSERT_TRUE(eventually([&] { return !job.running_loops().empty(); }));
        job.cancel();
      }
      const JobResult result = job.wait();
      EXPECT_EQ(*value, cause == "none" ? 10 : -1);
      if (cause == "none") continue;
      EXPECT_EQ(result.task_states.back(),
                cause == "cancel" ? TaskState::kCancelled : TaskState::kSkipped);
    }
  }
}

TEST_P(Loops, TheFirstOfVeryManyThatIsCutShortLeavesTheCallersMemoryAsItWas) {
  const std::shared_ptr<void> kept = launcher().allocate(sizeof(std::int64_t), Memory::kPinned);
  auto* value = static_cast<std::int64_t*>(kept.get());
  *value = -1;
  Builder b;
  const BufferId count = b.number(0);
  const Body step = [&] { b.set(count, "add", {count, 1}); };
  const BufferId out =
      b.graph.add_buffer({{}, {{}, DType::kInt64}, External{value}, Memory::kPinned});
  b.graph.add_while(b.number(1), 3, step);
  for (int i = 0; i < 300; ++i) {
    b.graph.download(count, out);
    b.graph.add_repeat(1, step);
  }
  const JobResult result = launcher().submit(b.graph, {.mode = Mode::kReplay}).wait();
  EXPECT_EQ(*value, -1);
  EXPECT_THAT(result.warnings, Contains(HasSubstr("300 loops and branches come before a write")));
}

TEST_P(Loops, ACancelEndsALongRound) {
  Builder b;
  b.graph.add_repeat(1, [&] {
    const BufferId count = b.number(0, "count");
    for (int i = 0; i < 40; ++i) {
      b.graph.add_op({.op = "delay", .in = {count}, .fields = {{"us", 100'000}}});
      b.set(count, "add", {count, 1});
    }
  });
  const Job job = launcher().submit(b.graph, {.mode = Mode::kReplay});
  ASSERT_TRUE(eventually([&] { return !job.running_loops().empty(); }));
  job.cancel();
  EXPECT_EQ(job.wait().state, JobState::kCancelled);
}

TEST_P(Loops, TheBranchesOfABodyOverlap) {
  for (const Mode mode : kParallelModes) {
    const Flag left = flag();
    const Flag right = flag();
    Graph graph;
    graph.add_repeat(2, [&] {
      add_hold(graph, {.id = "left"}, left, right);
      add_hold(graph, {.id = "right"}, right, left);
    });
    EXPECT_EQ(launcher().run(graph, {.mode = mode}).mode, mode);
    EXPECT_TRUE(left.is_raised() && right.is_raised());
  }
}

TEST_P(Loops, AHostTaskInABodySeesItsBuffersAndCanEndOrFailTheLoop) {
  Builder b;
  const BufferId count = b.number(0);
  const BufferId go = b.graph.add_buffer({"go", {{}, DType::kInt32}, Fill{1}, Memory::kHost});
  std::vector<std::int64_t> seen;
  const Body step = [&] {
    b.set(count, "add", {count, 2});
    const BufferId copy = b.graph.op("download", {count});
    b.graph.add_host_task({.id = "look", .reads = {copy}, .writes = {go}},
                          [&, copy](const TaskContext& task) {
                            if (seen.size() == 3) throw std::runtime_error("enough");
                            seen.push_back(*task.data<std::int64_t>(copy));
                            *task.data<std::int32_t>(go) = seen.back() < 6 ? 1 : 0;
                          });
  };
  b.graph.add_while(go, 10, step, {.id = "loop"});
  b.graph.add_op({.id = "next", .op = "neg", .in = {count}});
  for (const Mode mode : kAllModes) {
    seen.clear();
    launcher().run(b.graph, {.mode = mode});
    EXPECT_THAT(seen, ElementsAre(2, 4, 6));
    EventLog log;
    const JobResult result = launcher().submit(b.graph, log.options(mode)).wait();
    ASSERT_TRUE(result.error);
    EXPECT_STREQ(result.error->what(), R"(task "loop" failed: task "look" failed: enough)");
    EXPECT_EQ(log.states().at("next"), "skipped");
  }
}

TEST_P(Loops, ABodyThatCannotBeRecordedIsRunByTheHost) {
  Builder b;
  const BufferId count = b.number(0, "count");
  int calls = 0;
  b.graph.add_repeat(4, [&] {
    b.set(count, "add", {count, 1});
    b.graph.add_task({.id = "shy", .traits = kReplayable}, [&](const TaskContext&) {
      if (calls++ == 0) throw std::runtime_error("not now");
    });
  });
  b.graph.output(count);
  const JobResult result = launcher().run(b.graph, {.mode = Mode::kReplay});
  EXPECT_EQ(result.mode, Mode::kThreads);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr(R"("shy": not now)")));
  EXPECT_EQ(result.output("count").at(0), 4);
}

TEST_P(Loops, ABodyFollowsTheAddressesAndViewsOfEachRun) {
  Builder b;
  const BufferId whole = b.graph.add_buffer({"whole", {{2, 64}}, External{}});
  const BufferId row = b.graph.view(whole, 64 * sizeof(float), {{64}});
  b.set(whole, "copy", {b.graph.buffer({2, 64}, Fill{1})});
  b.graph.add_repeat(2, [&] { b.graph.add_repeat(3, [&] { b.set(row, "mul", {row, 2}); }); });
  b.graph.output(b.graph.op("sum", {whole}), "total");
  const std::array places{launcher().allocate(512), launcher().allocate(512)};
  for (const Mode mode : kFixedModes) {
    for (const auto& place : places) {
      EXPECT_EQ(launcher()
                    .run(b.graph, {.mode = mode, .bind = {{whole, place.get()}}})
                    .output("total")
                    .at(0),
                64 + (64 * 64));
    }
  }
}

TEST_P(Loops, TracesAndExplanationsLookInsideBodies) {
  const Graph graph = collatz(200);
  for (const Mode mode : kFixedModes) {
    const JobResult result = launcher().run(graph, {.mode = mode, .trace = true});
    EXPECT_EQ(result.mode, mode);
    EXPECT_EQ(result.output("odd").at(0), 41);
    const Timeline& body = result.timeline->bodies.at(0);
    EXPECT_EQ(body.rounds, 111);
    EXPECT_EQ(body.bodies.at(0).rounds, 41);
    EXPECT_EQ(body.bodies.at(1).rounds, 70);
    EXPECT_THAT(chrome_trace(*result.timeline), HasSubstr("walk/if#3 (else)/copy#0"));
  }
  EXPECT_THAT(report_text(explain(launcher(), graph, {.run = {.mode = Mode::kSerial}})),
              HasSubstr(R"("walk" ran 111 rounds)"));
}

TEST_P(Loops, APlanIsSharedByEqualBodiesAndDoesNotGrowWithTheRounds) {
  const Program few = launcher().prepare(collatz(10));
  static_cast<void>(launcher().prepare(collatz(10)));
  EXPECT_EQ(launcher().status().plans_built, 1);
  EXPECT_EQ(launcher().prepare(collatz(INT64_MAX)).peak_bytes(), few.peak_bytes());
  for (const int step : {1, 2}) {
    Builder b;
    const BufferId count = b.number(0, "count");
    b.graph.add_repeat(3, [&] { b.set(count, "add", {count, step}); });
    b.graph.output(count);
    EXPECT_EQ(launcher().run(b.graph).output("count").at(0), 3 * step);
  }
}

TEST(Bodies, TheirTemporariesEndWithThemAndAFailureAddsNothing) {
  Builder b;
  const BufferId x = b.number(1, "x");
  BufferId inner{};
  const TaskId loop = b.graph.add_repeat(2, [&] { inner = b.graph.op("neg", {x}); });
  EXPECT_THAT(error_of([&] { b.graph.op("neg", {inner}); }), HasSubstr("was made inside a loop"));
  EXPECT_EQ(bodies_of(b.graph, loop).at(0).task_name(TaskId{0}), "neg#0");
  const Body wrong = [&] { b.graph.op("exp", {b.graph.op("neg", {x})}); };
  EXPECT_THAT(error_of([&] { b.graph.add_if(x, wrong); }), HasSubstr("floating-point"));
  EXPECT_EQ(
      error_of([&] { b.graph.add_while(b.graph.buffer({2}), 1, {}); }),
      R"(invalid_dag: task "while#1": its condition "#3" must have one element, but it is float32[2])");
  EXPECT_EQ(b.graph.task_count(), 1);
}

}  // namespace
}  // namespace launcher::testing
