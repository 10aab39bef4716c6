// What is fused and what is not, and the source that comes of it. None of this needs a device.
#include <gmock/gmock.h>

#include <map>
#include <set>
#include <thread>

#include "codegen/cuda/compile.hpp"
#include "codegen/source.hpp"
#include "graph/edges.hpp"
#include "kernels/formulas.hpp"
#include "launcher/plan.hpp"
#include "ops/files.hpp"
#include "passes/fuse/fuse.hpp"
#include "passes/fuse/groups.hpp"
#include "passes/pipeline.hpp"
#include "passes/random_moves.hpp"
#include "passes/random_sums.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::HasSubstr;
using Groups = std::vector<std::vector<std::size_t>>;

Groups groups_of(const Graph& graph) {
  Groups groups;
  for (const FusedGroup& group : describe_fusion(graph).groups) {
    groups.emplace_back();
    for (const TaskId task : group.tasks) groups.back().push_back(index_of(task));
  }
  return groups;
}

std::set<std::string> sources_of(const Graph& graph) {
  const auto structure = graph::Access::structure(graph);
  std::set<std::string> sources;
  for (const passes::fuse::Group& group :
       passes::fuse::find_groups(*structure, graph::infer_edges(*structure))) {
    sources.insert(codegen::generate_source(group.kernel).text);
  }
  return sources;
}

void nothing(const TaskContext& /*context*/) {}

class Pass : public ::testing::Test {
 protected:
  BufferId slow(BufferId in) { return graph.op("concat", {in, graph.buffer({0, 64})}); }

  Graph graph;
  BufferId x = graph.buffer({64, 64});
};

TEST_F(Pass, LeavesALoneOperationAlone) {
  slow(graph.op("tanh", {slow(x)}));
  EXPECT_EQ(passes::fuse_pointwise(graph::Access::structure(graph), nullptr), nullptr);
}

TEST_F(Pass, LeavesOutAnIntegerDivisionByABuffer) {
  const BufferId whole = graph.add_buffer({.type = {{64}, DType::kInt32}});
  graph.output(graph.op("neg", {graph.op("div", {whole, whole})}));
  graph.output(graph.op("neg", {graph.op("div", {whole, 3})}));
  graph.output(graph.op("neg", {graph.op("div", {x, x})}));
  EXPECT_EQ(groups_of(graph), (Groups{{2, 3}, {4, 5}}));
}

TEST_F(Pass, LeavesAFormulaThatMayDivideAnIntegerByZeroToItsFunction) {
  const TensorType type{{64}, DType::kInt32};
  using Argument = Pointwise::Argument;
  for (const Argument& divisor :
       {Argument(Pointwise::Term{}), Argument(0), Argument(0.0), Argument(2), Argument(2.0)}) {
    Pointwise formula({.type = type});
    formula.apply("div", type.dtype, {formula.read({.type = type}), divisor});
    const BufferId whole = graph.add_buffer({.type = type});
    graph.add_task({.reads = {whole}, .writes = {whole}, .pointwise = formula}, nothing);
  }
  EXPECT_EQ(groups_of(graph), (Groups{{3}, {4}}));
}

TEST_F(Pass, EndsWithNothingOnceItIsToldToStop) {
  graph.output(graph.op("neg", {graph.op("tanh", {x})}));
  std::atomic<bool> stop = false;
  EXPECT_NE(passes::fuse_pointwise(graph::Access::structure(graph), &stop), nullptr);
  stop = true;
  EXPECT_EQ(passes::fuse_pointwise(graph::Access::structure(graph), &stop), nullptr);
}

TEST_F(Pass, StillFusesTheChainThatFollowsDenseLayers) {
  std::vector<TaskId> before;
  for (int layer = 0; layer < 3; ++layer) {
    std::vector<TaskId> tasks(200);
    for (TaskId& task : tasks) task = graph.add_op({.op = "neg", .in = {x}, .after = before});
    before = tasks;
  }
  BufferId y = graph.writes(graph.add_op({.op = "softmax", .in = {x}, .after = before})).front();
  for (int i = 0; i < 32; ++i) y = graph.op("tanh", {y});
  graph.output(y);
  EXPECT_EQ(groups_of(graph).back().size(), 32U);
}

TEST_F(Pass, GivesNoMemoryToValuesInsideAKernel) {
  const BufferId p = graph.buffer({64});
  const BufferId inner = graph.op("mul", {x, p});
  graph.output(graph.op("mul", {inner, p}));
  const FusionSummary summary = describe_fusion(graph);
  ASSERT_EQ(summary.tasks, 1);
  EXPECT_EQ(summary.groups.at(0).unstored, std::vector{inner});
  EXPECT_EQ(summary.peak_bytes, (2 * 64 * 64 + 64) * sizeof(float));
}

TEST_F(Pass, MakesNoCycle) {
  const BufferId a = graph.op("exp", {x});
  graph.op("add", {a, slow(a)});
  EXPECT_EQ(groups_of(graph), Groups{});
}

TEST_F(Pass, NeverCrossesANotify) {
  const BufferId a = graph.op("neg", {graph.op("exp", {x})});
  const TaskId told = graph.add_op({.op = "neg", .in = {a}, .notify = true});
  graph.op("neg", {graph.op("exp", {graph.writes(told)[0]})});
  EXPECT_EQ(groups_of(graph), (Groups{{0, 1}, {3, 4}}));
}

TEST_F(Pass, MakesNoBranchWaitForAnothersInput) {
  const BufferId a = graph.op("exp", {x});
  graph.op("add", {a, slow(x)});
  EXPECT_EQ(groups_of(graph), (Groups{{0, 2}}));
  slow(a);
  EXPECT_EQ(groups_of(graph), Groups{});
}

TEST_F(Pass, JoinsTheReadersOfOneValue) {
  const BufferId a = graph.op("exp", {x});
  graph.op("concat", {graph.op("neg", {a}), graph.op("relu", {a}), graph.buffer({0, 64})});
  EXPECT_EQ(groups_of(graph), (Groups{{0, 1, 2}}));
}

TEST_F(Pass, LeavesATaskWithVeryManyEdgesAlone) {
  const BufferId hub = graph.op("neg", {graph.op("exp", {x})});
  for (int i = 0; i < 256; ++i) slow(hub);
  EXPECT_EQ(groups_of(graph), (Groups{{0, 1}}));
  slow(hub);
  EXPECT_EQ(groups_of(graph), Groups{});
}

TEST_F(Pass, KeepsApartTasksThatWouldRace) {
  const TensorType rows{{63, 64}};
  const BufferId a = graph.op("exp", {graph.view(x, 0, rows)});
  Graph in_place = graph;
  in_place.add_op({.op = "neg", .in = {a}, .out = {in_place.view(x, 0, rows)}});
  EXPECT_EQ(groups_of(in_place), (Groups{{0, 1}}));
  graph.add_op({.op = "neg", .in = {a}, .out = {graph.view(x, 64 * sizeof(float), rows)}});
  EXPECT_EQ(groups_of(graph), Groups{});
}

TEST_F(Pass, NeitherDropsWorkNorRepeatsMuch) {
  graph.op("slice", {graph.op("exp", {x})}, {{"stop", 1}});
  graph.op("add", {graph.buffer({512, 64, 64}), graph.op("exp", {x})});
  EXPECT_EQ(groups_of(graph), Groups{});
}

TEST(Lstm, TakesOneKernelForEachStep) {
  const Graph graph = lstm(100, 32, 512);
  const Groups groups = groups_of(graph);
  ASSERT_EQ(groups.size(), 100);
  // Beside those, the inputs' products, and what sets up the state.
  EXPECT_LE(describe_fusion(graph).tasks, 104);
  // The last step does not store its cell state.
  EXPECT_EQ(sources_of(graph).size(), 2);
}

TEST(RandomGraphs, LoseManyTasksToFusionButNoneWithNotify) {
  std::size_t saved = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const auto origin = graph::Access::structure(RandomOperations(seed, 4, false).graph);
    const auto fused = passes::fuse_pointwise(origin, nullptr);
    if (!fused) continue;
    saved += origin->tasks.size() - fused->tasks.size();
    for (std::size_t task = 0; task < fused->tasks.size(); ++task) {
      EXPECT_FALSE(fused->tasks[task].notify && passes::is_group(*fused, task));
    }
  }
  EXPECT_GT(saved, 200 * 8);
}

TEST(Formula, ThatIsWrongIsRefusedWithItsCause) {
  Pointwise formula({.type = {{2, 3}}});
  const auto applying = [&](const char* op, DType dtype, Pointwise::Argument argument) {
    return error_of([&] { formula.apply(op, dtype, {argument}); });
  };
  EXPECT_THAT(applying("sigmod", DType::kFloat32, 1), HasSubstr("did you mean \"sigmoid\""));
  EXPECT_THAT(applying("add", DType::kFloat32, 1), HasSubstr("add takes 2 arguments, not 1"));
  EXPECT_THAT(applying("erf", DType::kInt32, 1), HasSubstr("erf needs a floating-point type"));
  EXPECT_THAT(applying("neg", DType::kInt32, 0.5), HasSubstr("int32 cannot hold 0.5"));
  EXPECT_THAT(applying("neg", DType::kInt32, Pointwise::Term{}), HasSubstr("term #0 is not of"));
  const auto reading = [&](const Strided& in) { return error_of([&] { formula.read(in); }); };
  EXPECT_THAT(reading({.type = {{2}}}), HasSubstr("cannot broadcast [2] to [2, 3]"));
  EXPECT_THAT(reading({.type = {{3}}, .strides = {-1}}), HasSubstr("negative or too large"));
  EXPECT_THAT(reading({.type = {{3}}, .strides = {1, 1}}), HasSubstr("cannot have the strides"));
  EXPECT_THAT(error_of([] { const Pointwise folded({.type = {{2, 3}}, .strides = {2, 1}}); }),
              HasSubstr("may overlap itself"));

  Graph graph;
  const BufferId x = graph.buffer({6});
  const auto adding = [&](const std::vector<BufferId>& reads) {
    return error_of(
        [&] { graph.add_task({.reads = reads, .writes = {x}, .pointwise = formula}, nothing); });
  };
  EXPECT_THAT(adding({x}), HasSubstr("its formula is empty"));
  formula.read({.type = {{3}}, .offset = 4});
  EXPECT_THAT(adding({}), HasSubstr("reads the buffer at position 0, but the task reads only 0"));
  EXPECT_THAT(adding({x}), HasSubstr("reads up to byte 28 of \"#0\", which has 24"));
  EXPECT_EQ(graph.task_count(), 0);
}

TEST(Source, HoldsNoNameFromTheGraph) {
  const auto sources_with = [](const std::string& name) {
    Graph graph;
    graph.set_name(name);
    const BufferId x = graph.add_buffer({name, {{64}}});
    graph.add_op({.id = name, .op = "tanh", .in = {x}, .out = {x}});
    graph.output(graph.op("neg", {x}), name + "y");
    return sources_of(graph);
  };
  ASSERT_EQ(sources_with("x").size(), 1U);
  EXPECT_EQ(sources_with("*/ \"\n#error"), sources_with("x"));
}

#if LAUNCHER_HAS_CUDA

void expect_to_compile(const Graph& graph) {
  const std::set<std::string> sources = sources_of(graph);
  EXPECT_FALSE(sources.empty());
  for (const std::string& source : sources) {
    EXPECT_THAT(codegen::compile(source, 90, disk::Cache({}, "fused")),
                ::testing::StartsWith("\177ELF"));
  }
}

TEST(Source, OfRandomGraphsCompiles) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    expect_to_compile(RandomOperations(seed, seed == 0 ? kFewRows : kManyRows, false).graph);
    expect_to_compile(RandomViews(seed, seed == 0 ? kFewRows : kManyRows).graph);
  }
}

TEST(Source, OfProductsAndRowsCompilesForCardsBeforeHopperToo) {
  using passes::fuse::Around;
  for (const Around around : {Around::kProducts, Around::kConvolutions, Around::kRows}) {
    // One kernel for each type of result.
    std::map<DType, codegen::Kernel> kernels;
    for (unsigned seed = 0; seed < 40; ++seed) {
      const auto structure = graph::Access::structure(RandomSums(seed).graph);
      for (const passes::fuse::Group& group :
           passes::fuse::find_groups(*structure, graph::infer_edges(*structure), nullptr, around)) {
        if (!group.writes.empty())
          kernels.emplace(structure->buffer(group.writes[0]).type.dtype, group.kernel);
      }
    }
    EXPECT_GE(kernels.size(), 2U);
    for (const auto& [dtype, kernel] : kernels) {
      for (const int architecture : {75, 80, 90}) {
        const std::string source = codegen::generate_source(kernel, 1, architecture).text;
        EXPECT_THAT(codegen::compile(source, architecture, disk::Cache({}, "fused")),
                    ::testing::StartsWith("\177ELF"));
      }
    }
  }
}

TEST(Source, OfLongRowsUsesClustersOnlyWhereTheCardHasThem) {
  for (const std::int64_t length : {5000, 32768, 32769, 262144}) {
    Graph graph;
    graph.output(graph.op("softmax", {graph.op("neg", {graph.buffer({2, length}, Fill{1})})}));
    for (const int architecture : {80, 90}) {
      const passes::Rewritten result =
          passes::run(passes::for_architecture(architecture), ~0U, graph::Access::structure(graph));
      const bool is_fused = architecture == 90 || length <= 32768;
      ASSERT_EQ(result.structure->tasks.size(), is_fused ? 1U : 2U) << length;
      if (!is_fused) continue;
      const codegen::Kernel& kernel = passes::kernels_of(*result.structure, 0)->front();
      const std::string source = codegen::generate_source(kernel, 1, architecture).text;
      EXPECT_EQ(source.find("RowCluster") != std::string::npos, architecture == 90);
      EXPECT_THAT(codegen::compile(source, architecture, disk::Cache({}, "fused")),
                  ::testing::StartsWith("\177ELF"));
    }
  }
}

TEST(Source, WithIndicesOrPartsCompiles) {
  using passes::fuse::Around;
  // By core, and by whether it gathers, scatters or counts.
  std::map<std::tuple<bool, bool, int>, codegen::Kernel> kernels;
  const auto is_shifted = [](const codegen::Kernel::Operand& it) { return it.shift.has_value(); };
  for (unsigned seed = 0; seed < 20; ++seed) {
    const auto structure = graph::Access::structure(RandomMoves(seed, seed == 0 ? 2800 : 16).graph);
    for (const Around around : {Around::kNothing, Around::kProducts, Around::kRows}) {
      for (const passes::fuse::Group& group :
           passes::fuse::find_groups(*structure, graph::infer_edges(*structure), nullptr, around)) {
        const codegen::Kernel& it = group.kernel;
        const std::array has{std::ranges::any_of(it.loads, is_shifted),
                             std::ranges::any_of(it.stores, is_shifted), !it.counts.empty()};
        for (int i = 0; i < 3; ++i) {
          if (has[i])
            kernels.try_emplace({it.products.has_value(), it.reduced_dimensions != 0, i}, it);
        }
      }
    }
  }
  EXPECT_EQ(kernels.size(), 7U);
  for (const auto& [kind, kernel] : kernels) {
    EXPECT_THAT(
        codegen::compile(codegen::generate_source(kernel).text, 80, disk::Cache({}, "fused")),
        ::testing::StartsWith("\177ELF"));
  }
}

TEST(Source, OfEveryOperationAndTypeCompiles) {
  std::vector<std::tuple<const char*, std::size_t, bool>> all;
  kernels::for_each_op(kernels::FormulaOps{}, [&]<typename Op>(Op) {
    all.emplace_back(Op::kName, kernels::kArity<Op, float>, kernels::kArity<Op, int> != 0);
  });
  for (const DType dtype : kAllTypes) {
    // Past 2^32 points, for the wide index.
    const TensorType type{{dtype == DType::kUInt8 ? std::int64_t{5} << 30U : 100}, dtype};
    Pointwise formula({.type = type});
    Pointwise::Term term = formula.read({.type = type});
    for (const auto& [op, arity, takes_integers] : all) {
      if (!takes_integers && is_integer(dtype)) continue;
      std::vector<Pointwise::Argument> arguments{term};
      arguments.resize(arity, 3);
      term = formula.apply(op, dtype, arguments);
    }
    Graph graph;
    const BufferId x = graph.add_buffer({.type = type});
    graph.add_task({.reads = {x}, .writes = {x}, .pointwise = formula}, nothing);
    expect_to_compile(graph);
  }
}

TEST(Source, IsCompiledAgainIfItsCachedImageIsTorn) {
  const TemporaryFolder folder;
  const disk::Cache cache(folder.path(), "fused");
  const std::string source = *sources_of(lstm(1, 2, 4)).begin();
  const std::string image = codegen::compile(source, 90, cache);
  const std::filesystem::path file = std::filesystem::directory_iterator(folder.path())->path();
  const std::string whole = contents_of(file);
  EXPECT_THAT(whole, HasSubstr(image));
  resize_file(file, whole.size() - 100);
  EXPECT_EQ(codegen::compile(source, 90, cache), image);
  EXPECT_EQ(contents_of(file), whole);
  EXPECT_NE(codegen::compile(source, 80, cache), image);
}

// As a launcher of static storage duration does, it waits for its thread after NVRTC's handlers.
[[noreturn]] void exit_while_compiling(const std::string& source) {
  static std::atomic<bool> compiled_once = false;
  static const std::jthread compiler([source] {
    const std::string failure = error_of([&] {
      for (;; compiled_once = true) codegen::compile(source, 90, disk::Cache({}, "fused"));
    });
    fmt::print(stderr, "{}\n", failure);
    compiled_once = true;
  });
  while (!compiled_once) std::this_thread::yield();
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is what is tested.
}

TEST(Source, BeingCompiledDoesNotCrashAnExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_while_compiling(*sources_of(lstm(1, 2, 4)).begin()),
              ::testing::ExitedWithCode(0), "the process is ending");
}

#endif

}  // namespace
}  // namespace launcher::testing
