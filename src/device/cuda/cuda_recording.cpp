// Replay on a GPU: a CUDA graph, captured on one stream whose dependencies are set for each node.
#include <algorithm>
#include <vector>

#include "device/captures.hpp"
#include "device/cuda/cuda_device.hpp"
#include "device/cuda/handle.hpp"

namespace launcher::device {
namespace {

using GraphHandle = Handle<cudaGraph_t, cudaGraphDestroy>;
using Nodes = std::vector<cudaGraphNode_t>;

class CudaRecording final : public Recording {
 public:
  // The first launch uploads it. After cudaGraphUpload, driver 580 faults now and then (Xid 13, a
  // dependence counter underflows) when other processes share the GPU.
  explicit CudaRecording(cudaGraph_t graph) {
    cudaGraphExec_t exec = nullptr;
    check(cudaGraphInstantiate(&exec, graph, 0), "instantiating a graph");
    exec_.reset(exec);
  }

  void launch(Stream stream) override {
    check(cudaGraphLaunch(exec_.get(), stream), "launching a graph");
  }

 private:
  Handle<cudaGraphExec_t, cudaGraphExecDestroy> exec_;
};

class Capture {
 public:
  // Our threads are in relaxed mode. Here a call that cannot be captured must fail instead.
  explicit Capture(cudaStream_t stream) : stream_(stream) {
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a capture");
    log_if_failed(cudaThreadExchangeStreamCaptureMode(&mode_), "setting the capture mode");
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  ~Capture() {
    if (open_) {
      cudaGraph_t graph = nullptr;
      // This fails exactly when the capture was broken, which the caller has been told.
      static_cast<void>(cudaStreamEndCapture(stream_, &graph));
      static_cast<void>(cudaGetLastError());
      const GraphHandle discarded(graph);
    }
    log_if_failed(cudaThreadExchangeStreamCaptureMode(&mode_), "restoring the capture mode");
  }

  void follow(Nodes& nodes) {
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                              cudaStreamSetCaptureDependencies),
          "ordering captured work");
  }

  Nodes tail() {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    std::size_t count = 0;
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count),
          "capturing");
    if (status != cudaStreamCaptureStatusActive)
      fail(cudaErrorStreamCaptureInvalidated, "capturing");
    return {nodes, nodes + count};
  }

  GraphHandle finish() {
    open_ = false;
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream_, &graph), "ending a capture");
    return GraphHandle(graph);
  }

 private:
  cudaStream_t stream_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeThreadLocal;
  bool open_ = true;
};

bool is_kernel(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), "inspecting a graph");
  return type == cudaGraphNodeTypeKernel;
}

}  // namespace

std::unique_ptr<Recording> record_on_cuda(const RecordingScript& script, Stream stream,
                                          bool early_launch) {
  GraphHandle graph;
  {
    const std::shared_lock unsynchronised(capture_mutex());
    Capture capture(stream);
    // A node may enqueue several kernels or none, so each leaves a set of graph nodes to follow.
    std::vector<Nodes> tails(script.node_count);
    Nodes before;
    for (std::size_t node = 0; node < script.node_count; ++node) {
      before.clear();
      for (const std::uint32_t parent : script.parents(node)) {
        before.insert(before.end(), tails[parent].begin(), tails[parent].end());
      }
      std::ranges::sort(before);
      before.erase(std::ranges::unique(before).begin(), before.end());
      capture.follow(before);
      script.enqueue(node, stream, early_launch && before.size() == 1 && is_kernel(before[0]));
      tails[node] = capture.tail();
    }
    graph = capture.finish();
  }
  return std::make_unique<CudaRecording>(graph.get());
}

}  // namespace launcher::device
