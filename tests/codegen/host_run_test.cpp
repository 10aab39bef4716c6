// The generated CUDA source, built by the host's compiler and run a thread at a time, must do what
// the interpreter does. That checks its indices, packs and arguments where there is no GPU.

#include "codegen/source.hpp"
#include "graph/edges.hpp"
#include "kernels/kernels.hpp"
#include "ops/files.hpp"
#include "ops/shared_library.hpp"
#include "passes/fuse/groups.hpp"
#include "passes/random_graphs.hpp"

namespace launcher::testing {
namespace {

constexpr std::string_view kPrelude = R"(
#include <cassert>
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
static struct { unsigned x; } blockIdx, threadIdx;
#include "kernels/fused.cuh"
)";

constexpr std::string_view kWrapper = R"(
#define {entry} entry{n}
namespace kernel{n} {{
{text}
extern "C" void launch{n}(const Arguments* arguments, long long threads) {{
  for (blockIdx.x = 0; blockIdx.x * {block}LL < threads; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < {block}; ++threadIdx.x) {entry}(*arguments);
}}
}}
#undef {entry}
)";

struct Case {
  std::shared_ptr<const graph::Structure> structure;
  passes::fuse::Group group;
};

ops::SharedLibrary build(const std::vector<Case>& cases, TemporaryFolder& folder) {
  std::string text(kPrelude);
  for (std::size_t n = 0; n < cases.size(); ++n) {
    text += fmt::format(kWrapper, fmt::arg("entry", codegen::kEntry), fmt::arg("n", n),
                        fmt::arg("block", kernels::kBlockSize),
                        fmt::arg("text", codegen::generate_source(cases[n].group.kernel).text));
  }
  const std::string library = folder.path() / "kernels.so";
  // A pack that is not aligned traps, as it would on a GPU.
  const std::string command = fmt::format(
      "'{}' -std=c++20 -shared -fPIC -ffp-contract=off -fsanitize=alignment "
      "-fsanitize-undefined-trap-on-error -I'{}' '{}' -o '{}'",
      LAUNCHER_HOST_COMPILER, LAUNCHER_SOURCE_FOLDER, folder.write("kernels.cpp", text).string(),
      library);
  // NOLINTNEXTLINE(concurrency-mt-unsafe,cert-env33-c,bugprone-command-processor): our own words.
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
  return {library, ErrorCode::kCompileFailed};
}

class AtOnce final : public CpuQueue {
 public:
  void push(std::function<void()> work) override { work(); }
};

// Every buffer of a graph, with room between. Small bytes make no NaN or infinity of any type.
class Buffers {
 public:
  explicit Buffers(const graph::Structure& structure) {
    constexpr std::size_t kGapBytes = 64;
    std::size_t size_bytes = kGapBytes;
    for (const graph::Buffer& buffer : structure.buffers) {
      if (buffer.storage == graph::Storage::kView) {
        offsets_.push_back(offsets_[index_of(buffer.root)] + buffer.offset_bytes);
      } else {
        offsets_.push_back(size_bytes);
        size_bytes += (buffer.size_bytes / kGapBytes + 2) * kGapBytes;
      }
    }
    Dice dice(1);
    while (bytes.size() < 1009) bytes += static_cast<char>(0x30 + dice.below(20));
    while (bytes.size() < size_bytes) bytes += bytes;
    bytes.resize(size_bytes);
  }

  std::vector<void*> addresses() {
    std::vector<void*> all(offsets_.size());
    std::ranges::transform(offsets_, all.begin(), [&](std::size_t at) { return &bytes[at]; });
    return all;
  }

  std::string bytes;

 private:
  std::vector<std::size_t> offsets_;
};

using Launch = void(const std::uint64_t* arguments, long long threads);

// Every buffer's bytes after the group has run: by `launch`, or else interpreted.
std::string outcome(const Case& each, Launch* launch) {
  const codegen::Kernel& kernel = each.group.kernel;
  Buffers buffers(*each.structure);
  const std::vector<void*> addresses = buffers.addresses();
  AtOnce queue;
  TaskContext context{.stream = Stream(queue)};
  context.reads = each.group.reads;
  context.writes = each.group.writes;
  context.addresses = addresses;
  if (launch == nullptr) {
    codegen::prepare_on_cpu(std::make_shared<const codegen::Kernels>(1, kernel)).launch(context);
  } else {
    const codegen::Source source = codegen::generate_source(kernel);
    codegen::Arguments arguments{};
    codegen::pack_arguments({&kernel, 1}, source.measures, context, arguments);
    launch(arguments.data(), source.threads);
  }
  return std::move(buffers.bytes);
}

TEST(Source, RunOnTheHostDoesWhatTheInterpreterDoes) {
  if (!std::filesystem::exists(LAUNCHER_HOST_COMPILER) ||
      !std::filesystem::exists(LAUNCHER_SOURCE_FOLDER)) {
    GTEST_SKIP() << "the compiler or the source that this test was built from is gone";
  }
  std::vector<Case> cases;
  for (unsigned seed = 0; seed < 8; ++seed) {
    const std::int64_t rows = seed == 0 ? kFewRows : kManyRows + seed % 2;
    for (const Graph& graph :
         {RandomOperations(seed, rows, true).graph, RandomViews(seed, rows).graph}) {
      const auto structure = graph::Access::structure(graph);
      for (passes::fuse::Group& group :
           passes::fuse::find_groups(*structure, graph::infer_edges(*structure))) {
        group.kernel.is_loose = cases.size() % 2 != 0;
        cases.push_back({structure, std::move(group)});
      }
    }
  }
  ASSERT_GT(cases.size(), 30);
  TemporaryFolder folder;
  const ops::SharedLibrary library = build(cases, folder);
  for (std::size_t n = 0; n < cases.size(); ++n) {
    auto* launch = library.find<Launch>(fmt::format("launch{}", n).c_str());
    EXPECT_TRUE(outcome(cases[n], launch) == outcome(cases[n], nullptr))
        << codegen::generate_source(cases[n].group.kernel).text;
  }
}

}  // namespace
}  // namespace launcher::testing
