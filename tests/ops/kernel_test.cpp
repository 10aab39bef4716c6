#include <gmock/gmock.h>

#include <thread>

#include "graph/structure.hpp"
#include "ops/cases.hpp"
#include "ops/cuda/compiler.hpp"
#include "ops/files.hpp"
#include "ops/kernel/module_cache.hpp"
#include "ops/kernel/parameters.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace launcher::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr const char* kStoreValue = R"(#include "lib/outer.h"
__global__ void store(float* x) { *x = kValue; })";

// kValue comes from a header that is two includes away.
std::filesystem::path write_module(TemporaryFolder& folder, int value) {
  folder.write("lib/outer.h", "#pragma once\n  #  include \"value.h\"\n#include \"outer.h\"\n");
  folder.write("lib/value.h", fmt::format("constexpr int kValue = {};\n", value));
  folder.write("value.h", "#error this is the wrong value.h\n");
  return folder.write("store.cu", kStoreValue);
}

struct Loaded {
  std::shared_ptr<const ops::KernelModule> module;
};
using ModuleCache = ops::ModuleCache<Loaded>;

std::shared_ptr<const ops::KernelModule> source_of_size(std::size_t size_bytes) {
  auto module = std::make_shared<ops::KernelModule>();
  module->code.is_source = true;
  module->code.bytes.resize(size_bytes / 2);
  module->code.headers["half.h"].resize(size_bytes / 2);
  return module;
}

TEST(ModuleCache, KeepsTheLatestUpToItsBytesAndAnyThatIsHeld) {
  constexpr std::size_t kRoom = 16;
  const auto module = source_of_size(ModuleCache::kMaxKeptBytes / kRoom);
  ModuleCache cache;
  const std::shared_ptr<Loaded> held = cache.find(module, "held");
  std::vector<std::weak_ptr<Loaded>> asked;
  while (asked.size() < kRoom) asked.push_back(cache.find(module, std::to_string(asked.size())));
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_EQ(std::ranges::count_if(asked, &std::weak_ptr<Loaded>::expired), 0);

  cache.find(module, "0");
  EXPECT_EQ(cache.find(module, "held"), held);
  EXPECT_TRUE(asked[1].expired());
  EXPECT_EQ(std::ranges::count_if(asked, &std::weak_ptr<Loaded>::expired), 1);
}

TEST(ModuleCache, KeepsNoMoreThanItsCountOfSmallModules) {
  ModuleCache cache;
  const std::weak_ptr<Loaded> first = cache.find(source_of_size(2), "k");
  for (std::size_t i = 1; i < ModuleCache::kMaxKept; ++i) cache.find(source_of_size(2), "k");
  EXPECT_FALSE(first.expired());
  cache.find(source_of_size(2), "k");
  EXPECT_TRUE(first.expired());
}

Graph storing(const std::filesystem::path& module, int tasks = 1) {
  Graph graph;
  const BufferId x = graph.buffer({});
  for (int i = 0; i < tasks; ++i) {
    add_kernel(graph, {.module = module, .entry = "store", .args = {BufferArg{x}}});
  }
  graph.output(x, "x");
  return graph;
}

bool share_a_plan(const Graph& a, const Graph& b) {
  return graph::same(*graph::Access::structure(a), *graph::Access::structure(b));
}

std::string refusal(KernelSpec spec) {
  spec.id = "t";
  Graph graph;
  return error_of([&] { add_kernel(graph, spec); });
}

TEST(KernelModule, IsKnownByItsContentsAndThoseOfItsHeaders) {
  TemporaryFolder folder;
  const std::filesystem::path module = write_module(folder, 1);
  const Graph first = storing(module);
  EXPECT_TRUE(share_a_plan(first, storing(write_module(folder, 1))));
  folder.write("lib/value.h", "constexpr int kValue = 2;\n");
  const Graph second = storing(module);
  EXPECT_FALSE(share_a_plan(first, second));

  // Files that have settled are recognised without being read; a change must still be seen.
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_TRUE(share_a_plan(second, storing(module)));
  folder.write("lib/value.h", "constexpr int kValue = 3;\n");
  EXPECT_FALSE(share_a_plan(second, storing(module)));
}

TEST(KernelModule, IsSharedByTheTasksThatNameIt) {
  TemporaryFolder folder;
  const auto structure = graph::Access::structure(storing(write_module(folder, 1), 10'000));
  EXPECT_EQ(structure->tasks.size(), 10'000U);
  EXPECT_EQ(structure->calls.size(), 1U);
  EXPECT_EQ(structure->tasks.back().call, 0U);
}

TEST(KernelSpec, IsRefusedWithTheCause) {
  const std::string prefix = "invalid_dag: task \"t\": ";
  EXPECT_EQ(refusal({.entry = "k"}), prefix + R"(kernel needs either a "module" or a "source")");
  EXPECT_EQ(refusal({.source = "x"}),
            prefix + "kernel needs an \"entry\", the name of a __global__ function");
  EXPECT_EQ(refusal({.source = "x", .entry = "k", .grid = {0, 1, 1}}),
            prefix + "grid [0, 1, 1] is not within [1, 1, 1] to [2147483647, 65535, 65535]");
  EXPECT_EQ(refusal({.source = "x", .entry = "k", .block = {64, 32, 1}}),
            prefix + "a block has at most 1024 threads, not 2048");
  EXPECT_EQ(refusal({.source = "x", .entry = "k", .args = {ScalarArg{DType::kInt32, 0.5}}}),
            prefix + "int32 cannot hold 0.5");
  EXPECT_EQ(refusal({.source = "x", .entry = "k", .args = {ScalarArg{DType::kFloat32, 1e39}}}),
            prefix + "float32 cannot hold 1e+39");
  EXPECT_EQ(refusal({.module = "k.o", .entry = "k"}),
            prefix + "the module \"k.o\" must be a .cu, .ptx, .cubin or .fatbin file");
  TemporaryFolder folder;
  EXPECT_EQ(folder.hide_path(refusal({.module = folder.path() / "k.cu", .entry = "k"})),
            prefix + "cannot read \"DIR/k.cu\": No such file or directory");
  EXPECT_EQ(refusal({.module = folder.write("k.cubin", "text"), .entry = "k"}),
            prefix + "the module \"k.cubin\" is neither a cubin nor a fatbin");
  EXPECT_EQ(refusal({.module = folder.write("k.ptx", "text"), .entry = "k"}),
            prefix + "the module \"k.ptx\" is not PTX");
}

TEST(KernelOnCpu, IsUnsupported) {
  TemporaryFolder folder;
  Launcher launcher({.device = "cpu"});
  EXPECT_EQ(
      error_of([&] { launcher.prepare(storing(write_module(folder, 1))); }),
      "unsupported: task \"kernel#0\": a CUDA kernel needs a GPU, and this is the CPU device");
}

TEST(KernelParameters, AreReadFromASymbolAndHeldAgainstTheArguments) {
  using ::testing::ElementsAre;
  const auto types = [](const std::string& symbol) {
    return ops::parameter_types(ops::demangled(symbol).value_or(""));
  };
  EXPECT_THAT(types("_Z5scaleIfEvPT_S0_"), ElementsAre("float*", "float"));
  EXPECT_THAT(types("_Z1k4PairIifEd"), ElementsAre(HasSubstr("Pair"), "double"));
  EXPECT_THAT(types("_Z1kv"), ElementsAre());
  EXPECT_THAT(types("plain"), ElementsAre());
  EXPECT_TRUE(ops::misreads("float", DType::kInt32));
  EXPECT_TRUE(ops::misreads("unsigned int", DType::kFloat32));
  EXPECT_TRUE(ops::misreads("__half", DType::kBFloat16));
  EXPECT_TRUE(ops::misreads("double", std::nullopt));
  EXPECT_TRUE(ops::misreads("float*", DType::kFloat64));
  EXPECT_FALSE(ops::misreads("unsigned int", DType::kInt32));
  EXPECT_FALSE(ops::misreads("float*", DType::kInt64));
  EXPECT_FALSE(ops::misreads("Wrapper", DType::kFloat32));
}

#if LAUNCHER_HAS_CUDA

// The bytes of what nvcc made of sample.cu.
#define SAMPLE_AS(form)                                                                         \
  asm(".pushsection .rodata\nsample_" #form ": .incbin \"" SAMPLE "." #form "\"\nsample_" #form \
      "_end:\n.popsection");                                                                    \
  extern "C" const char sample_##form, sample_##form##_end;                                     \
  std::string_view form() { return {&sample_##form, &sample_##form##_end}; }
SAMPLE_AS(ptx)
SAMPLE_AS(cubin)
SAMPLE_AS(fatbin)

constexpr const char* kToolkitSource = R"(
#include <cstdint>
#include <cstdio>
#include <cmath>
#include <cfloat>
#include <cuda_runtime.h>
#include <cooperative_groups.h>
#include <cub/block/block_reduce.cuh>
#include <cuda_fp16.h>
namespace mine {
template <int kThreads>
__global__ void total(const __half* x, float* sum, std::int64_t extra, __half factor) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const uint32_t rank = cooperative_groups::this_thread_block().thread_rank();
  const float all = Reduce(storage).Sum(__half2float(x[rank] * factor));
  if (rank == 0 && all < INFINITY && all < FLT_MAX) *sum = all + extra;
}
})";

ops::cuda::CompiledKernel compiled(const std::string& source, const std::string& entry,
                                   const std::filesystem::path& directory = ".") {
  return ops::cuda::compile(ops::inline_module(source, directory)->code, entry, 90);
}

TEST(Compiler, TakesTemplatesAndTheToolkitsHeaders) {
  const ops::cuda::CompiledKernel kernel = compiled(kToolkitSource, "mine::total<64>");
  EXPECT_THAT(kernel.symbol, StartsWith("_ZN4mine5totalILi64E"));
  TemporaryFolder folder;
  EXPECT_EQ(refusal({.module = folder.write("k.cubin", kernel.image), .entry = "k"}), "no error");
}

TEST(Compiler, SeesIncludedFilesAsTheyWereRead) {
  TemporaryFolder folder;
  const auto module = ops::read_module(write_module(folder, 1));
  folder.write("lib/value.h", "#error changed since\n");
  EXPECT_EQ(ops::cuda::compile(module->code, "store", 90).symbol, "_Z5storePf");
  EXPECT_THAT(error_of([&] { compiled(kStoreValue, "store", folder.path()); }),
              HasSubstr("changed since"));
}

TEST(Compiler, KeepsOwnHeadersApartFromTheToolkits) {
  TemporaryFolder folder;
  folder.write("info.h", "__global__ void k() {}");
  const std::string source = "#include <cooperative_groups.h>\n#include \"info.h\"";
  EXPECT_EQ(compiled(source, "k", folder.path()).symbol, "_Z1kv");
}

TEST(Compiler, FindsTheParametersOfAnExternCKernel) {
  const auto module = ops::inline_module(R"(#include <cuda_fp16.h>
    extern "C" __global__ void k(const float* __restrict__, const float, unsigned, __half) {} // end)",
                                         ".");
  EXPECT_THAT(ops::cuda::compile_for_user(module->code, "k", 90).parameter_types,
              ::testing::ElementsAre(HasSubstr("*"), "float", "unsigned int", "__half"));
}

TEST(Compiler, PassesItsLogOn) {
  const std::string error = error_of([] { compiled("\n__global__ void k() { oops(); }", "k"); });
  EXPECT_THAT(error, StartsWith("compile_failed: cannot compile \"k\" from \"source\":\n"));
  EXPECT_THAT(error, HasSubstr("source(2): error: identifier \"oops\" is undefined"));
  EXPECT_THAT(error_of([] { compiled("__global__ void k() {}", "other"); }),
              HasSubstr("identifier \"other\" is undefined"));
}

TEST(Compiler, GivesPtxForANewerGpu) {
  const auto module = ops::inline_module("extern \"C\" __global__ void k() {}", ".");
  EXPECT_THAT(ops::cuda::compile(module->code, "k", 990).image, HasSubstr(".entry k("));
}

TEST(Compiler, TakesTheBuiltInArithmetic) {
  const std::filesystem::path root = folder_from("LAUNCHER_SOURCE_DIR", SOURCE_DIR);
  ops::KernelCode code{.is_source = true, .name = "fused.cu", .bytes = R"(
#include "kernels/arithmetic.hpp"
using namespace launcher::kernels;
__global__ void fused(Float16* x, int* y) {
  *y = Div::apply(*y, convert<int>(*x));
  *x = convert<Float16>(Add::apply(Gelu::apply(convert<float>(*x)), 1.0F));
})"};
  for (const char* header : {"kernels/arithmetic.hpp", "kernels/numbers.hpp"}) {
    code.headers[header] = contents_of(root / header);
  }
  EXPECT_THAT(ops::cuda::compile(code, "fused", 90).symbol, HasSubstr("fused"));
}

TEST(KernelModule, ThatIsCutShortIsRefused) {
  TemporaryFolder folder;
  for (const auto& [name, bytes] : {std::pair("k.cubin", cubin()), {"k.fatbin", fatbin()}}) {
    EXPECT_EQ(refusal({.module = folder.write(name, bytes), .entry = "k"}), "no error");
    for (std::size_t size = 4; size < bytes.size(); size += 97) {
      EXPECT_THAT(refusal({.module = folder.write(name, bytes.substr(0, size)), .entry = "k"}),
                  HasSubstr("is cut short or damaged"));
    }
  }
}

class UserKernel : public OnEachDevice {
 protected:
  std::string failure(KernelSpec spec) {
    Graph graph;
    spec.id = "t";
    spec.args.insert(spec.args.begin(), BufferArg{graph.buffer({1024})});
    add_kernel(graph, spec);
    return error_of([&] { launcher().prepare(graph); });
  }

  void run_sample(const std::string& name, std::string_view bytes) {
    TemporaryFolder folder;
    const std::filesystem::path module = folder.write(name, bytes);
    Cases cases;
    const BufferArg x{cases.input({{2}}, {1, 2})};
    add_kernel(cases.graph,
               {.module = module, .entry = "add_one", .block = {2, 1, 1}, .args = {x}});
    add_kernel(cases.graph, {.module = module,
                             .entry = "scale<float>",
                             .block = {2, 1, 1},
                             .args = {x, ScalarArg{DType::kFloat32, 10}}});
    cases.expect(x.buffer, {20, 30});
    cases.check(launcher());
    EXPECT_THAT(failure({.module = module, .entry = "add_on"}),
                HasSubstr("has no kernel \"add_on\" (did you mean \"add_one\"?)"));
  }
};
LAUNCHER_ON_GPU(UserKernel);

TEST_P(UserKernel, TheExampleRunsInEveryMode) {
  const Graph graph =
      load_dag(folder_from("LAUNCHER_SOURCE_DIR", SOURCE_DIR) / "examples/kernel/saxpy.json");
  for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
    EXPECT_EQ(launcher().run(graph, {.mode = mode}).output("seven").at(0), 7);
  }
}

TEST_P(UserKernel, GetsArgumentsOfEverySize) {
  Cases cases;
  const BufferId x = cases.input({{64}, DType::kFloat16}, Values(64, 3));
  const BufferId sum = cases.graph.buffer({});
  add_kernel(cases.graph,
             {.source = kToolkitSource,
              .entry = "mine::total<64>",
              .block = {64, 1, 1},
              .args = {BufferArg{x, BufferArg::Use::kIn}, BufferArg{sum, BufferArg::Use::kOut},
                       ScalarArg{DType::kInt64, -6}, ScalarArg{DType::kFloat16, 0.5}}});
  cases.expect(sum, {90});
  cases.check(launcher());
}

TEST_P(UserKernel, LoadsFromPtx) { run_sample("sample.ptx", ptx()); }
TEST_P(UserKernel, LoadsFromAFatbin) { run_sample("sample.fatbin", fatbin()); }
TEST_P(UserKernel, LoadsFromACubin) {
  const std::string& model = launcher().device().description;
  if (model.find("H100") == std::string::npos && model.find("H200") == std::string::npos) {
    GTEST_SKIP() << "the sample cubin is for Hopper";
  }
  run_sample("sample.cubin", cubin());
}

TEST_P(UserKernel, AChangedHeaderChangesTheResult) {
  TemporaryFolder folder;
  for (const int value : {1, 2, 1}) {
    EXPECT_EQ(launcher().run(storing(write_module(folder, value))).output("x").at(0), value);
  }
}

TEST_P(UserKernel, MayUseMoreThan48KiBOfSharedMemory) {
  Cases cases;
  const BufferId x = cases.graph.buffer({});
  add_kernel(cases.graph, {.source = "__global__ void k(float* x) { extern __shared__ volatile "
                                     "float s[]; s[14999] = 5; *x = s[14999]; }",
                           .entry = "k",
                           .shared_bytes = 60'000,
                           .args = {BufferArg{x}}});
  cases.expect(x, {5});
  cases.check(launcher());
}

TEST_P(UserKernel, IsCheckedAgainstItsCallBeforeAnythingRuns) {
  const std::string source = "__global__ void __launch_bounds__(64) k(float*, int) {}";
  const ScalarArg one{DType::kInt32, 1};
  const std::string prefix = "invalid_dag: task \"t\": ";
  EXPECT_EQ(failure({.source = source, .entry = "k"}), prefix + "\"k\" takes 2 arguments, not 1");
  EXPECT_EQ(failure({.source = source, .entry = "k", .args = {ScalarArg{DType::kInt64, 1}}}),
            prefix + "argument 2 of \"k\" has 4 bytes, but int64 has 8");
  for (const std::string linkage : {"", R"(extern "C" )"}) {
    EXPECT_EQ(
        failure(
            {.source = linkage + source, .entry = "k", .args = {ScalarArg{DType::kFloat32, 1}}}),
        prefix + R"(argument 2 of "k" has the type "int", but is given float32)");
  }
  EXPECT_EQ(failure({.source = source, .entry = "k", .block = {128, 1, 1}, .args = {one}}),
            prefix + "\"k\" allows at most 64 threads in a block, not 128");
  EXPECT_THAT(failure({.source = source, .entry = "k", .shared_bytes = 1 << 24, .args = {one}}),
              HasSubstr("\"shared_bytes\" on this GPU, not 16777216"));
  EXPECT_THAT(failure({.source = "oops", .entry = "k"}), StartsWith("compile_failed: task \"t\""));
  TemporaryFolder folder;
  const std::string_view cut = ptx().substr(0, ptx().find("ret;"));
  EXPECT_THAT(failure({.module = folder.write("cut.ptx", cut), .entry = "add_one"}),
              StartsWith("compile_failed: task \"t\": cannot compile \"cut.ptx\""));
}

#endif

}  // namespace
}  // namespace launcher::testing
