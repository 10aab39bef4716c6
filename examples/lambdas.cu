// Your own kernels over your own memory, ordered against your own stream.
#include <array>
#include <iostream>
#include <launcher/launcher.hpp>

namespace {

constexpr int kCount = 4096;

__global__ void add(float* x, float step) { x[(blockIdx.x * blockDim.x) + threadIdx.x] += step; }

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void add_chain(launcher::Graph& graph, launcher::BufferId x, float step) {
  for (int i = 0; i < 10; ++i) {
    graph.add_task({.reads = {x}, .writes = {x}, .traits = {.replayable = true}},
                   [=](const launcher::TaskContext& task) {
                     add<<<kCount / 256, 256, 0, task.stream>>>(task.data<float>(x), step);
                   });
  }
}

void run() {
  launcher::Launcher launcher({.device = "cuda:0"});
  cudaStream_t stream = nullptr;
  float* memory = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&memory, sizeof(float) * 2 * kCount));

  launcher::Graph graph;
  add_chain(graph, graph.wrap(memory, {kCount}), 1);
  add_chain(graph, graph.wrap(memory + kCount, {kCount}), 2);
  const launcher::Program program = launcher.prepare(graph);

  check(cudaMemsetAsync(memory, 0, sizeof(float) * 2 * kCount, stream));
  std::vector<launcher::Job> jobs;
  for (int run = 0; run < 10; ++run) {
    jobs.push_back(launcher.submit(program, {.after_stream = stream}));
    jobs.back().order_before(stream);
  }
  std::array<float, 2> middle{};
  check(cudaMemcpyAsync(middle.data(), memory + kCount - 1, sizeof(middle), cudaMemcpyDefault,
                        stream));
  check(cudaStreamSynchronize(stream));
  for (const launcher::Job& job : jobs) {
    if (const auto error = job.wait().error) throw launcher::Error(*error);
  }
  std::cout << "left = " << middle[0] << ", right = " << middle[1] << '\n';
  check(cudaFree(memory));
  check(cudaStreamDestroy(stream));
}

}  // namespace

int main() try { run(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
