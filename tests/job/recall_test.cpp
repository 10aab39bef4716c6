// What a second launcher makes of the choices that a first has stored.
#include <algorithm>

#include "graph/structure.hpp"
#include "job/parts.hpp"
#include "ops/files.hpp"
#include "passes/pipeline.hpp"
#include "support/scene.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;

// The tasks go side by side, and the last two can be fused.
Graph make_graph() {
  Graph graph;
  const BufferId x = graph.buffer({4}, Fill{2});
  const BufferId total = graph.op("add", {graph.op("sum", {x}), graph.op("max", {x})});
  graph.output(graph.op("neg", {total}), "y");
  return graph;
}

class Recall : public DeviceWork {
 protected:
  struct Process {
    JobResult run() { return Job(executor.submit(program, {}, true)).wait(); }
    std::vector<Trial> settle() {
      EXPECT_TRUE(eventually([&] {
        const JobResult result = run();
        EXPECT_EQ(result.output("y").at(0), -10);
        return result.settled;
      }));
      return executor.trials(program.get());
    }

    job::Executor executor;
    job::ProgramPtr program = executor.prepare(make_graph());
  };

  Process start() {
    job::Executor::Parts parts = parts_with(passes::all());
    parts.store = store;
    return {{device(), {.threads = 2}, std::move(parts)}};
  }

  // Findings that no real run could bear out, in which `variant` of `form` is the fastest.
  void store_winner(tune::PassSet form, plan::Variant variant) {
    tune::Findings findings{.kept = form};
    for (const tune::PassSet each : {tune::kAsWritten, form}) {
      findings.times_us[each].fill(std::vector(tune::kMostRuns, 9e8));
    }
    findings.times_us[form][static_cast<std::size_t>(variant)].assign(tune::kMostRuns, 1e8);
    store.save(graph, findings);
  }

  // The first run of a new process that the stored times have come in time for.
  static JobResult run_until_recalled(Process& process) {
    process.run();
    process.run();
    EXPECT_TRUE(eventually([&] {
      return process.program->plan->progress().recall ==
             program::CachedPlan::Progress::Recall::kOver;
    }));
    return process.run();
  }

  tune::PassSet fused =
      passes::run(passes::all(), tune::kEveryPass, graph::Access::structure(make_graph())).applied;
  TemporaryFolder folder;
  tune::Store store{folder.path(), "setting"};
  std::uint64_t graph = fingerprint(*graph::Access::structure(make_graph()));
};
LAUNCHER_ON_EACH_DEVICE(Recall);

TEST_P(Recall, APlanThatNeverSettlesStoresNothing) {
  start().run();
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST_P(Recall, TheChoiceIsStoredOnceItIsSettled) {
  const std::vector<Trial> trials = start().settle();
  const std::optional<tune::Findings> stored = store.find(graph);
  ASSERT_TRUE(stored && stored->kept);
  EXPECT_EQ(*stored->kept != tune::kAsWritten,
            std::ranges::find(trials, true, &Trial::chosen)->fused);
}

TEST_P(Recall, TheChoiceIsStoredIfNoJobFollowsTheOneThatSettledIt) {
  {
    Process process = start();
    const auto is_settled = [&] { return process.program->plan->choose({}).choice.settled; };
    while (!is_settled()) process.run();
    process.executor.try_replay(process.program, {}, stream());
  }
  EXPECT_TRUE(store.find(graph));
}

TEST_P(Recall, TheThirdRunTakesTheStoredFormAndMode) {
  store_winner(fused, plan::Variant::kSerial);
  Process process = start();
  const JobResult third = run_until_recalled(process);
  EXPECT_TRUE(third.fused);
  EXPECT_EQ(third.mode, Mode::kSerial);
}

TEST_P(Recall, AChoiceOfStreamsByMeasuredTimesTakesOneRunToMeasureThem) {
  store_winner(tune::kAsWritten, plan::Variant::kReplayPlaced);
  Process process = start();
  EXPECT_EQ(run_until_recalled(process).mode, Mode::kSerial);
  EXPECT_EQ(process.run().mode, Mode::kReplay);
}

TEST_P(Recall, TimesThatItsOwnRunsDoNotBearOutAreMeasuredAgainAndReplaced) {
  // No passes give the last form.
  for (const tune::PassSet form : {tune::kAsWritten, fused, fused | 1U}) {
    store_winner(form, plan::Variant::kSerial);
    {
      Process process = start();
      run_until_recalled(process);
      for (const Trial& trial : process.settle()) EXPECT_LT(trial.elapsed_us, 1e8);
    }
    EXPECT_LT(store.find(graph).value().times_us.at(0)[1].at(0), 1e8);
  }
}

TEST(Fingerprint, IsEqualForLikeGraphsAndTellsFunctionsByTheirTypes) {
  const auto of = [](std::int64_t size, const auto& function) {
    Graph graph;
    graph.add_task({.writes = {graph.buffer({size})}}, function);
    return fingerprint(*graph::Access::structure(graph));
  };
  const auto one = [](const TaskContext&) {};
  EXPECT_EQ(of(4, one), of(4, one));
  EXPECT_NE(of(4, one), of(8, one));
  EXPECT_NE(of(4, one), of(4, [](const TaskContext&) {}));
}

}  // namespace
}  // namespace launcher::testing
