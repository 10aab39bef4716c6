// Results are those of one task at a time, and what is independent overlaps.
#include <atomic>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using Order = DeviceWork;
LAUNCHER_ON_EACH_DEVICE(Order);

// A random DAG over few words, with the values that a plain loop over its tasks gives.
class RandomDag {
 public:
  explicit RandomDag(std::uint32_t seed) : random_(seed) {
    const std::size_t width = 2 + (random_() % 40);
    const BufferId shared = graph.buffer(Array({4}, std::vector<std::int32_t>{1, 2, 3, 4}));
    for (std::size_t i = 0; i < width; ++i) {
      values.push_back(static_cast<std::int32_t>(i) + 1);
      cells_.push_back(i < 4 ? graph.view(shared, 4 * i, word_)
                             : graph.add_buffer({.type = word_, .contents = Fill{values.back()}}));
    }
    for (int task = 0; task < 150; ++task) add_task(task, seed % 3 != 0);
    for (std::size_t i = 0; i < width; ++i) graph.output(cells_[i], std::to_string(i));
  }

  void expect_right(const JobResult& result) const {
    std::vector<std::int32_t> got;
    got.reserve(result.outputs.size());
    for (const NamedArray& output : result.outputs)
      got.push_back(output.array.values<std::int32_t>()[0]);
    EXPECT_EQ(got, values) << "in mode " << to_string(result.mode);
  }

  Graph graph;
  std::vector<std::int32_t> values;

 private:
  const TensorType word_{{1}, DType::kInt32};

  void add_task(std::int32_t salt, bool mixed) {
    const std::size_t a = random_() % cells_.size();
    const std::size_t b = random_() % cells_.size();
    const std::size_t out = random_() % cells_.size();
    TaskSpec spec{.reads = {cells_[a], cells_[b]}, .traits = kReplayable};
    if (random_() % 3 == 0)
      cells_[out] = graph.add_buffer({.type = word_, .contents = Temporary{}});
    spec.writes = {cells_[out]};
    if (salt > 0 && random_() % 8 == 0) spec.after = {static_cast<TaskId>(random_() % salt)};
    const auto kind = mixed ? random_() % 24 : 99;
    spec.notify = kind == 0;
    spec.traits.replayable = kind != 1;
    if (kind == 2) {
      add_host_detour(spec, salt);
    } else if (kind > 18 && kind < 24) {
      graph.add_op({.op = "maximum", .in = {spec.reads[0], spec.reads[1]}, .out = {cells_[out]}});
      values[out] = std::max(values[a], values[b]);
      return;
    } else {
      graph.add_task(spec, [salt](const TaskContext& task) {
        enqueue_mix(task.stream, task.out<std::int32_t>(), task.in<std::int32_t>(0),
                    task.in<std::int32_t>(1), salt);
      });
    }
    values[out] = mix(values[a], values[b], salt);
  }

  void add_host_detour(const TaskSpec& spec, std::int32_t salt) {
    const BufferId a = graph.op("download", {spec.reads[0]});
    const BufferId b = graph.add_buffer({{}, word_, Temporary{}, Memory::kPinned});
    graph.download(spec.reads[1], b);
    const BufferId out = random_() % 2 == 0 ? a : b;
    graph.add_host_task({.reads = {a, b}, .writes = {out}}, [=](const TaskContext& task) {
      *task.data<std::int32_t>(out) =
          mix(*task.data<std::int32_t>(a), *task.data<std::int32_t>(b), salt);
    });
    graph.upload(out, spec.writes[0]);
  }

  std::mt19937 random_;
  std::vector<BufferId> cells_;
};

void expect_each_task_once_and_after_its_parents(const Graph& graph,
                                                 const std::vector<TaskEvent>& events) {
  const PlanSummary plan = describe_plan(graph);
  std::set<TaskId> seen;
  for (const TaskEvent& event : events) {
    EXPECT_EQ(event.state, TaskState::kDone);
    for (const TaskId parent : plan.tasks[index_of(event.task)].depends_on) {
      ASSERT_TRUE(seen.contains(parent)) << event.id;
    }
    ASSERT_TRUE(seen.insert(event.task).second) << event.id;
  }
  EXPECT_EQ(seen.size(), graph.task_count());
}

TEST_P(Order, RandomDagsGiveWhatOneTaskAtATimeGives) {
  for (const int threads : {1, 2, 8}) {
    Launcher own({.device = GetParam(), .threads = threads, .store_choices = false});
    for (std::uint32_t seed = threads * 100; seed < threads * 100U + 12; ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const RandomDag dag(seed);
      for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay, Mode::kReplay}) {
        EventLog log;
        const JobResult result = own.submit(dag.graph, log.options(mode)).wait();
        ASSERT_FALSE(result.error) << result.error->what();
        EXPECT_EQ(result.mode, mode);
        dag.expect_right(result);
        expect_each_task_once_and_after_its_parents(dag.graph, log.events());
      }
    }
  }
}

TEST_P(Order, EveryWayThatAutoTriesGivesTheSame) {
  for (std::uint32_t seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomDag dag(seed);
    const Program program = launcher().prepare(dag.graph);
    EXPECT_TRUE(eventually([&] {
      const JobResult result = launcher().run(program);
      dag.expect_right(result);
      return result.settled;
    }));
  }
}

TEST_P(Order, SixteenSubmittersShareOneLauncher) {
  const RandomDag common(1);
  std::vector<std::jthread> submitters;
  submitters.reserve(16);
  for (std::uint32_t seed = 0; seed < 16; ++seed) {
    submitters.emplace_back([&, seed] {
      const RandomDag own(seed);
      for (int round = 0; round < 3; ++round) {
        const Job job = launcher().submit(common.graph);
        own.expect_right(launcher().run(own.graph));
        common.expect_right(job.wait());
      }
    });
  }
}

TEST_P(Order, IndependentTasksOverlapEvenWithOneWorker) {
  Launcher own({.device = GetParam(), .threads = 1});
  for (const Mode mode : kParallelModes) {
    const Flag left = flag();
    const Flag right = flag();
    Graph graph;
    add_hold(graph, {}, left, right);
    add_hold(graph, {}, right, left);
    EXPECT_EQ(own.run(graph, {.mode = mode}).mode, mode);
  }
}

TEST_P(Order, EightWorkersLaunchAtOnceEachAloneOnAStream) {
  Launcher own({.device = GetParam(), .threads = 8});
  std::atomic<int> arrived = 0;
  Graph graph;
  for (int i = 0; i < 8; ++i) {
    graph.add_task({}, [&](const TaskContext&) {
      ++arrived;
      if (!eventually([&] { return arrived == 8; })) throw std::runtime_error("alone");
    });
  }
  EventLog log;
  const Job job = own.submit(graph, log.options(Mode::kThreads));
  ASSERT_TRUE(eventually([&] { return log.events().size() == 8; })) << "it moves with no waiter";
  std::set<int> workers;
  std::set<int> streams;
  for (const TaskEvent& event : log.events()) {
    workers.insert(event.worker);
    streams.insert(event.stream);
  }
  EXPECT_EQ(job.wait().state, JobState::kDone);
  EXPECT_THAT(workers, ::testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(streams.size(), 8U);
}

TEST_P(Order, SeparateJobsOverlap) {
  const Flag go = flag();
  std::vector<Flag> started;
  std::vector<Job> jobs;
  for (int i = 0; i < 8; ++i) {
    Graph graph;
    add_hold(graph, {}, started.emplace_back(flag()), go);
    jobs.push_back(launcher().submit(graph));
  }
  for (const Flag& one : started) EXPECT_TRUE(one.await());
  go.raise();
  for (const Job& job : jobs) EXPECT_EQ(job.wait().state, JobState::kDone);
}

TEST_P(Order, AHostTaskRunsBesideDeviceWorkEvenWithOneWorker) {
  Launcher own({.device = GetParam(), .threads = 1});
  for (const Mode mode : kParallelModes) {
    const Flag host = flag();
    const Flag kernel = flag();
    Graph graph;
    const TaskId first = add_raise(graph, {}, flag());
    graph.add_host_task({.after = {first}}, [=](const TaskContext&) {
      host.raise();
      EXPECT_TRUE(kernel.await());
    });
    add_hold(graph, {.after = {first}}, kernel, host);
    EXPECT_EQ(own.run(graph, {.mode = mode}).mode, mode);
  }
}

TEST_P(Order, AJobComesAfterAndBeforeTheCallersStream) {
  for (const Mode mode : kFixedModes) {
    const Stream mine = stream();
    const Flag go = flag();
    std::int32_t* v = words(4);
    Graph graph;
    const BufferId input = graph.wrap(v, {1}, Memory::kPinned);
    for (const int i : {1, 2}) {
      graph.add_task({.reads = {input},
                      .writes = {graph.wrap(v + i, {1}, Memory::kPinned)},
                      .traits = kReplayable},
                     [=](const TaskContext& task) { enqueue_mix(task.stream, v + i, v, v, i); });
    }
    go.enqueue_await(mine);
    enqueue_mix(mine, v, v, v, 7);
    const Job job = launcher().submit(graph, {.mode = mode, .after_stream = mine});
    job.order_before(mine);
    enqueue_mix(mine, v + 3, v + 1, v + 2, 3);
    EXPECT_FALSE(job.wait_for(std::chrono::milliseconds(1)));
    go.raise();
    synchronize(mine);
    const std::int32_t first = mix(0, 0, 7);
    EXPECT_EQ(v[3], mix(mix(first, first, 1), mix(first, first, 2), 3));
    EXPECT_EQ(job.wait().state, JobState::kDone);
  }
}

TEST_P(Order, AStalledLongJobHoldsNoWorkerAndNoStream) {
  Launcher own({.device = GetParam(), .threads = 1});
  const Flag started = flag();
  const Flag go = flag();
  const Flag ignored = flag();
  Graph slow;
  TaskId last = add_hold(slow, {}, started, go);
  for (int i = 0; i < 3000; ++i) last = add_raise(slow, {.after = {last}}, ignored);
  const Job job = own.submit(slow);
  ASSERT_TRUE(started.await());

  Graph quick;
  quick.output(quick.op("add", {quick.buffer(Array({1}, std::vector{1.0F})), 1}), "y");
  EXPECT_EQ(own.submit(quick).wait().output("y").at(0), 2);
  EXPECT_FALSE(ignored.is_raised());
  go.raise();
  EXPECT_EQ(job.wait().state, JobState::kDone);
}

}  // namespace
}  // namespace launcher::testing
