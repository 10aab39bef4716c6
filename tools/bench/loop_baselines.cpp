#include "loop_baselines.hpp"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>

#include "loop_kernels.hpp"

namespace bench {
namespace {

constexpr int kMaxSteps = 10000;

void ok(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void ok(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

struct Replay {
  explicit Replay(std::size_t floats) {
    ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    ok(cudaMalloc(reinterpret_cast<void**>(&memory), floats * sizeof(float)));
    ok(cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(float)));
    ok(cublasCreate(&blas));
  }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() {
    cudaGraphExecDestroy(exec);
    cudaGraphDestroy(graph);
    cublasDestroy(blas);
    cudaFreeHost(pinned);
    cudaFree(memory);
    cudaStreamDestroy(stream);
  }

  void run() const {
    ok(cudaGraphLaunch(exec, stream));
    ok(cudaStreamSynchronize(stream));
  }

  cudaStream_t stream = nullptr;
  float* memory = nullptr;
  float* pinned = nullptr;
  cublasHandle_t blas = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
};

}  // namespace

std::function<void()> bare_while(int rounds) {
  const auto loop = std::make_shared<Replay>(1);
  ok(cudaMemsetAsync(loop->memory, 0, sizeof(int), loop->stream));
  ok(cudaGraphCreate(&loop->graph, 0));
  cudaGraphNodeParams parameters{};
  parameters.type = cudaGraphNodeTypeConditional;
  auto& conditional = parameters.conditional;
  ok(cudaGraphConditionalHandleCreate(&conditional.handle, loop->graph, 1,
                                      cudaGraphCondAssignDefault));
  conditional.type = cudaGraphCondTypeWhile;
  conditional.size = 1;
  cudaGraphNode_t node = nullptr;
  ok(cudaGraphAddNode(&node, loop->graph, nullptr, nullptr, 0, &parameters));
  ok(cudaStreamBeginCaptureToGraph(loop->stream, conditional.phGraph_out[0], nullptr, nullptr, 0,
                                   cudaStreamCaptureModeRelaxed));
  launch_count_round(loop->stream, reinterpret_cast<int*>(loop->memory), rounds,
                     conditional.handle);
  ok(cudaStreamEndCapture(loop->stream, nullptr));
  ok(cudaGraphInstantiate(&loop->exec, loop->graph));
  return [loop] { loop->run(); };
}

std::function<int()> solver_by_hand(const float* a, const float* b, float* x, int unknowns,
                                    float tolerance) {
  constexpr std::size_t kWorkspaceFloats = 1 << 20;
  const int n = unknowns;
  const auto step =
      std::make_shared<Replay>(kWorkspaceFloats + 3 * static_cast<std::size_t>(n + 1));
  float* r = step->memory + kWorkspaceFloats;
  float* p = r + n;
  float* ap = p + n;
  float* rr = ap + n;
  float* pap = rr + 1;
  float* next_rr = rr + 2;
  cudaStream_t stream = step->stream;
  const float one = 1;
  const float zero = 0;

  ok(cublasSetStream(step->blas, stream));
  ok(cublasSetWorkspace(step->blas, step->memory, kWorkspaceFloats * sizeof(float)));
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  ok(cublasSgemv(step->blas, CUBLAS_OP_T, n, n, &one, a, n, p, 1, &zero, ap, 1));
  ok(cublasSetPointerMode(step->blas, CUBLAS_POINTER_MODE_DEVICE));
  ok(cublasSdot(step->blas, n, p, 1, ap, 1, pap));
  launch_advance(stream, x, r, p, ap, rr, pap, n);
  ok(cublasSdot(step->blas, n, r, 1, r, 1, next_rr));
  launch_turn(stream, p, r, next_rr, rr, n);
  launch_publish(stream, rr, step->pinned, next_rr);
  ok(cudaStreamEndCapture(stream, &step->graph));
  ok(cudaGraphInstantiate(&step->exec, step->graph));

  return [=] {
    ok(cudaMemsetAsync(x, 0, n * sizeof(float), stream));
    for (float* to : {r, p})
      ok(cudaMemcpyAsync(to, b, n * sizeof(float), cudaMemcpyDefault, stream));
    ok(cublasSdot(step->blas, n, r, 1, r, 1, next_rr));
    launch_publish(stream, rr, step->pinned, next_rr);
    ok(cudaStreamSynchronize(stream));
    const float goal = *step->pinned * tolerance * tolerance;
    int steps = 0;
    for (; *step->pinned > goal && steps < kMaxSteps; ++steps) step->run();
    return steps;
  };
}

}  // namespace bench
