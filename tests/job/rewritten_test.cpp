// What a caller sees of a graph whose tasks several passes have split, merged and given buffers.
#include "graph/edges.hpp"
#include "job/parts.hpp"
#include "passes/rewrite.hpp"
#include "support/scene.hpp"

namespace launcher::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Has each softmax write a new buffer, which a second task copies to the result.
template <bool kBreaks>
passes::StructurePtr split(const passes::StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  const graph::Adjacency edges = graph::infer_edges(*input);
  passes::Rewrite rewrite(input, edges);
  for (std::uint32_t index = 0; index < input->tasks.size(); ++index) {
    if (input->op_name(index) != "softmax") {
      rewrite.keep(index);
      continue;
    }
    graph::Task first = input->tasks[index];
    const TensorType type = input->buffer(first.writes[0]).type;
    const graph::Task second{.reads = {rewrite.add_buffer(type)},
                             .writes = first.writes,
                             .traits = kReplayable,
                             .call = rewrite.add_call(*Registry().find("copy"), {{type}, {type}})};
    first.writes = second.reads;
    if (kBreaks) {
      const auto prepare = [](const OpCall&, PrepareContext&) {
        return PreparedOp{[](const TaskContext&) { throw std::runtime_error("broken"); }};
      };
      first.call = rewrite.add_call({.name = "broken", .cpu = prepare, .cuda = prepare});
    }
    rewrite.replace({&index, 1}, first);
    rewrite.replace({&index, 1}, second);
  }
  return std::move(rewrite).finish();
}

passes::StructurePtr fail(const passes::StructurePtr& /*input*/,
                          const std::atomic<bool>* /*stop*/) {
  throw std::runtime_error("no way");
}

class Rewritten : public DeviceWork {
 protected:
  // The two softmaxes are the same.
  JobResult run(std::span<const passes::Pass> passes, RunOptions options) {
    Graph graph;
    const BufferId x = graph.buffer({4}, Fill{1});
    const auto step = [&](const char* id, const char* op, std::vector<Operand> in) {
      return graph.writes(graph.add_op({.id = id, .op = op, .in = std::move(in)})).front();
    };
    const BufferId a = step("a", "softmax", {x});
    graph.output(step("join", "add", {a, step("b", "softmax", {x})}), "y");
    job::Executor executor(device(), {.threads = 2}, parts_with(passes));
    options.fusion = Fusion::kOn;
    return Job(executor.submit(executor.prepare(graph), std::move(options), false)).wait();
  }
};
LAUNCHER_ON_EACH_DEVICE(Rewritten);

constexpr passes::Pass kMerge{"merge", passes::merge_duplicates};
constexpr passes::Pass kFuse{"fuse", passes::fuse_pointwise};

TEST_P(Rewritten, EachOfTheUsersTasksHasOneEventAndIsNamedInTheTrace) {
  const std::array<passes::Pass, 3> list{{kMerge, {"split", split<false>}, kFuse}};
  for (const Mode mode : kFixedModes) {
    EventLog log;
    RunOptions options = log.options(mode);
    options.trace = true;
    const JobResult result = run(list, options);
    EXPECT_EQ(result.output("y").at(3), 0.5);
    EXPECT_EQ(log.states(), (States{{"a", "done"}, {"b", "done"}, {"join", "done"}}));
    EXPECT_EQ(log.events().back().id, "join");
    ASSERT_EQ(result.timeline->tasks.size(), 2U);
    EXPECT_THAT(result.timeline->tasks[0].fused, ElementsAre("a", "b"));
    EXPECT_THAT(result.timeline->tasks[1].fused, ElementsAre("a", "b", "join"));
  }
}

TEST_P(Rewritten, ATaskFailsIfAnyPartOfItDoes) {
  const std::array<passes::Pass, 2> list{{kMerge, {"split", split<true>}}};
  EventLog log;
  const JobResult result = run(list, log.options(Mode::kThreads));
  EXPECT_EQ(log.states(), (States{{"a", "failed"}, {"b", "failed"}, {"join", "skipped"}}));
  EXPECT_THAT(result.task_states,
              ElementsAre(TaskState::kFailed, TaskState::kFailed, TaskState::kSkipped));
  EXPECT_STREQ(result.error->what(), "task \"a\" failed: broken");
}

TEST_P(Rewritten, APassThatThrowsLeavesTheGraphAsWritten) {
  const std::array<passes::Pass, 2> list{{kMerge, {"fail", fail}}};
  const JobResult result = run(list, {});
  EXPECT_FALSE(result.fused);
  EXPECT_EQ(result.output("y").at(3), 0.5);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("no way")));
}

}  // namespace
}  // namespace launcher::testing
