// Moving and holding large buffers.
#include <cublas_v2.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "sections.hpp"
#include "systems.hpp"

namespace bench {
namespace {

using launcher::BufferId;
using launcher::DType;
using launcher::External;
using launcher::Graph;
using launcher::Launcher;
using launcher::Memory;
using launcher::Mode;

constexpr int kSide = 10000;
constexpr std::size_t kMatrixBytes = std::size_t{kSide} * kSide * 2;

void expect(bool right, const char* what) {
  if (!right) throw std::runtime_error(fmt::format("wrong result: {}", what));
}

template <typename T>
T read(const void* base, std::size_t index) {
  T value{};
  check(cudaMemcpy(&value, static_cast<const T*>(base) + index, sizeof(T), cudaMemcpyDeviceToHost));
  return value;
}

void clear(void* address, std::size_t size_bytes) {
  check(cudaMemset(address, 0, size_bytes));
  check(cudaDeviceSynchronize());
}

void fill_randomly(Launcher& launcher, void* address, const launcher::TensorType& type) {
  Graph graph;
  const BufferId values = graph.add_buffer({{}, type, launcher::Random{1}});
  graph.add_op(
      {.op = "copy", .in = {values}, .out = {graph.add_buffer({{}, type, External{address}})}});
  launcher.run(graph);
}

// An upload beside a matrix product, by plain CUDA calls and as a graph.
class CopyAndCompute {
 public:
  explicit CopyAndCompute(Launcher& launcher) {
    fill_randomly(launcher, factor_.get(), type_);
    cublasHandle_t handle = nullptr;
    expect(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS, "cublasCreate");
    blas_.reset(handle, cublasDestroy);
    expect(cublasSetStream(handle, compute_.get()) == CUBLAS_STATUS_SUCCESS, "cublasSetStream");
    plain(nullptr, true)();
    corner_ = corner();
  }

  /// The product is launched first, so that it runs while a pageable copy blocks the thread.
  Runner plain(const void* host, bool multiply) {
    return [=, this] {
      const float one = 1;
      const float zero = 0;
      expect(!multiply ||
                 cublasGemmEx(blas_.get(), CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide, kSide, &one,
                              factor_.get(), CUDA_R_16F, kSide, factor_.get(), CUDA_R_16F, kSide,
                              &zero, product_.get(), CUDA_R_16F, kSide, CUBLAS_COMPUTE_32F,
                              CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS,
             "cublasGemmEx");
      if (host != nullptr) {
        check(cudaMemcpyAsync(uploaded_.get(), host, kMatrixBytes, cudaMemcpyHostToDevice,
                              copy_.get()));
      }
      check(cudaDeviceSynchronize());
    };
  }

  [[nodiscard]] Graph graph(void* host, Memory memory) const {
    Graph graph;
    const auto wrap = [&](void* address, Memory where = Memory::kDevice) {
      return graph.add_buffer({{}, type_, External{address}, where});
    };
    const BufferId factor = wrap(factor_.get());
    graph.upload(wrap(host, memory), wrap(uploaded_.get()));
    graph.add_op({.op = "matmul", .in = {factor, factor}, .out = {wrap(product_.get())}});
    return graph;
  }

  /// The host's words must count up from 0.
  Contender checked(Runner run) {
    const auto before = [this] {
      clear(uploaded_.get(), kMatrixBytes);
      clear(product_.get(), kMatrixBytes);
    };
    const auto after = [this] {
      for (std::size_t word = 1; word < kMatrixBytes / 4; word += 499'999) {
        expect(read<std::uint32_t>(uploaded_.get(), word) == word, "the upload");
      }
      expect(std::abs(corner() - corner_) <= 0.01 * std::abs(corner_), "the product");
    };
    return {std::move(run), before, after};
  }

 private:
  [[nodiscard]] double corner() const {
    const auto bits = std::make_shared<std::uint16_t>(
        read<std::uint16_t>(product_.get(), (kMatrixBytes / 2) - 1));
    return launcher::Array({{}, DType::kFloat16}, bits).at(0);
  }

  launcher::TensorType type_{{kSide, kSide}, DType::kFloat16};
  std::shared_ptr<void> factor_ = device_memory(kMatrixBytes);
  std::shared_ptr<void> product_ = device_memory(kMatrixBytes);
  std::shared_ptr<void> uploaded_ = device_memory(kMatrixBytes);
  std::shared_ptr<CUstream_st> compute_ = make_stream();
  std::shared_ptr<CUstream_st> copy_ = make_stream();
  std::shared_ptr<cublasContext> blas_;
  double corner_ = 0;
};

}  // namespace

void bandwidth() {
  heading("A pointwise operation on 1 GB");
  constexpr std::int64_t kCount = 250'000'000;
  constexpr std::size_t kBytes = kCount * sizeof(float);
  Launcher launcher({.device = "cuda:0"});
  const auto in = device_memory(kBytes);
  const auto out = device_memory(kBytes);
  const auto stream = make_stream();
  fill_randomly(launcher, in.get(), {{kCount}});
  const auto checked = [&](Runner run, float (*function)(float)) {
    const auto after = [&, function] {
      for (const std::size_t i : {0L, kCount / 3, kCount - 1}) {
        expect(std::abs(read<float>(out.get(), i) - function(read<float>(in.get(), i))) < 1e-5F,
               "pointwise");
      }
    };
    return Contender{std::move(run), [&] { clear(out.get(), kBytes); }, after};
  };
  const auto operation = [&](const char* op, std::vector<launcher::Operand> operands) {
    Graph graph;
    operands.insert(operands.begin(), graph.wrap(static_cast<float*>(in.get()), {kCount}));
    graph.add_op(
        {.op = op, .in = operands, .out = {graph.wrap(static_cast<float*>(out.get()), {kCount})}});
    return launcher_in(Mode::kThreads, launcher, graph);
  };
  const auto copy = [&] {
    check(cudaMemcpyAsync(out.get(), in.get(), kBytes, cudaMemcpyDeviceToDevice, stream.get()));
    check(cudaStreamSynchronize(stream.get()));
  };
  const auto times = race({checked(copy, [](float x) { return x; }),
                           checked(operation("mul", {3}), [](float x) { return x * 3; }),
                           checked(operation("tanh", {}), [](float x) { return std::tanh(x); })},
                          21);
  print_time(fmt::format("device copy, {:.0f} GB/s", 2e-3 * kBytes / times[0].median), times[0]);
  print_time("mul", times[1]);
  print_time("tanh", times[2]);
  at_least("mul: share of the copy's bandwidth", times[0].median / times[1].median, 0.85);
  at_least("tanh: share of the copy's bandwidth", times[0].median / times[2].median, 0.85);
}

void transfers() {
  heading("A 200 MB upload beside a 10000^3 float16 matmul");
  Launcher launcher({.device = "cuda:0", .threads = 8, .store_choices = false});
  CopyAndCompute work(launcher);
  std::vector<std::uint32_t> pageable(kMatrixBytes / 4);
  std::iota(pageable.begin(), pageable.end(), 0U);
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, kMatrixBytes));
  const std::shared_ptr<void> owner(pinned, cudaFreeHost);
  std::memcpy(pinned, pageable.data(), kMatrixBytes);

  std::string pageable_mode;
  std::string pinned_mode;
  const auto times = race(
      {work.checked(work.plain(pageable.data(), true)),
       work.checked(
           launcher_settled(launcher, work.graph(pageable.data(), Memory::kHost), pageable_mode)),
       {work.plain(nullptr, true)},
       {work.plain(pinned, false)},
       work.checked(launcher_settled(launcher, work.graph(pinned, Memory::kPinned), pinned_mode))},
      21);
  print_time("pageable, plain calls on two streams", times[0]);
  print_time("pageable, " + pageable_mode, times[1]);
  print_time("the matmul alone", times[2]);
  print_time("the pinned upload alone", times[3]);
  print_time("pinned, " + pinned_mode, times[4]);
  at_least("pageable: speed-up over plain calls", times[0].median / times[1].median, 3.5);
  at_most("pinned: over the longer of the two alone",
          times[4].median / std::max(times[2].median, times[3].median), 1.1);
}

void chain_memory() {
  heading("A chain of 1,000 intermediates of 256 MiB");
  constexpr std::int64_t kCount = std::int64_t{1} << 26;
  Launcher launcher({.device = "cuda:0"});
  Graph graph;
  BufferId x = graph.buffer({kCount});
  for (int i = 0; i < 1000; ++i) x = graph.op("add", {x, 1});
  graph.output(graph.op("slice", {x}, {{"axis", 0}, {"start", 0}, {"stop", 1}}), "y");
  const auto free_bytes = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<double>(free);
  };
  const double before = free_bytes();
  expect(launcher.run(graph, {.fusion = launcher::Fusion::kOff}).output("y").at(0) == 1000,
         "the chain");
  const double size_bytes = kCount * sizeof(float);
  fmt::print("         the driver's free memory fell by {:.3f} of them\n",
             (before - free_bytes()) / size_bytes);
  at_most("held, with the input, in intermediates",
          std::round(static_cast<double>(launcher.status().device_bytes) / size_bytes * 1e3) / 1e3,
          3);
}

}  // namespace bench
