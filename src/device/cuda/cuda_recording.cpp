// Replay on a GPU: a CUDA graph, captured on one stream whose dependencies are set for each node.
// A loop or a branch is a conditional node, whose bodies are captured after the graph around it.
#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "device/captures.hpp"
#include "device/cuda/cuda_device.hpp"
#include "device/cuda/decide.hpp"
#include "device/cuda/handle.hpp"

namespace launcher::device {
namespace {

using GraphHandle = Handle<cudaGraph_t, cudaGraphDestroy>;
using Nodes = std::vector<cudaGraphNode_t>;

class CudaRecording final : public Recording {
 public:
  // The first launch uploads it. After cudaGraphUpload, driver 580 faults now and then (Xid 13, a
  // dependence counter underflows) when other processes share the GPU.
  CudaRecording(GraphHandle graph, bool keeps_graph) {
    cudaGraphExec_t exec = nullptr;
    check(cudaGraphInstantiate(&exec, graph.get(), 0), "instantiating a graph");
    exec_.reset(exec);
    if (keeps_graph) graph_ = std::move(graph);
  }

  void launch(Stream stream) override {
    check(cudaGraphLaunch(exec_.get(), stream), "launching a graph");
  }

 private:
  GraphHandle graph_;  // It owns the handles of conditional nodes.
  Handle<cudaGraphExec_t, cudaGraphExecDestroy> exec_;
};

class Capture {
 public:
  // Our threads are in relaxed mode. Here a call that cannot be captured must fail instead.
  // With a `body`, the work goes there and not to a new graph.
  Capture(cudaStream_t stream, cudaGraph_t body) : stream_(stream), is_body_(body != nullptr) {
    check(is_body_ ? cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, mode_)
                   : cudaStreamBeginCapture(stream, mode_),
          "starting a capture");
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
      const GraphHandle discarded(is_body_ ? nullptr : graph);
    }
    log_if_failed(cudaThreadExchangeStreamCaptureMode(&mode_), "restoring the capture mode");
  }

  void follow(Nodes& nodes) {
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                              cudaStreamSetCaptureDependencies),
          "ordering captured work");
  }

  cudaGraph_t graph() {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, &graph), "capturing");
    if (status != cudaStreamCaptureStatusActive)
      fail(cudaErrorStreamCaptureInvalidated, "capturing");
    return graph;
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

  // Null for a body.
  GraphHandle finish() {
    open_ = false;
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream_, &graph), "ending a capture");
    return GraphHandle(is_body_ ? nullptr : graph);
  }

 private:
  cudaStream_t stream_;
  bool is_body_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeThreadLocal;
  bool open_ = true;
};

bool is_kernel(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), "inspecting a graph");
  return type == cudaGraphNodeTypeKernel;
}

void drop_repeats(Nodes& nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
}

class Recorder {
 public:
  Recorder(cudaStream_t stream, bool early_launch) : stream_(stream), early_launch_(early_launch) {}

  std::unique_ptr<Recording> record(const RecordingScript& script) {
    GraphHandle graph;
    {
      const std::shared_lock unsynchronised(capture_mutex());
      Capture capture(stream_, nullptr);
      add_nodes(capture, script);
      graph = capture.finish();
      try {
        // NOLINTNEXTLINE(modernize-loop-convert): a body may add others.
        for (std::size_t i = 0; i < bodies_.size(); ++i) fill(bodies_[i]);
      } catch (...) {
        // A capture that breaks may destroy its graph, which the one around it still points to.
        [[maybe_unused]] const auto* left = graph.release();
        throw;
      }
    }
    return std::make_unique<CudaRecording>(std::move(graph), has_bodies());
  }

  [[nodiscard]] bool has_bodies() const noexcept { return !bodies_.empty(); }

 private:
  struct Body {
    cudaGraph_t graph;
    RecordingScript script;
    DecideArgs next_round;
  };

  // Orders what is captured next after `before`, and says whether its kernel may start early.
  bool follow(Capture& capture, Nodes& before) const {
    drop_repeats(before);
    capture.follow(before);
    return early_launch_ && !before.empty() && std::ranges::all_of(before, is_kernel);
  }

  // Returns graph nodes that all the others come before.
  Nodes add_nodes(Capture& capture, const RecordingScript& script) {
    // A node may enqueue several kernels or none, so each leaves a set of graph nodes to follow.
    std::vector<Nodes> tails(script.node_count);
    std::vector<bool> is_parent(script.node_count);
    Nodes before;
    for (std::size_t node = 0; node < script.node_count; ++node) {
      before.clear();
      for (const std::uint32_t parent : script.parents(node)) {
        before.insert(before.end(), tails[parent].begin(), tails[parent].end());
        is_parent[parent] = true;
      }
      const bool early = follow(capture, before);
      if (const auto control = script.control ? script.control(node) : nullptr) {
        add_conditional(capture, *control, early);
      } else {
        script.enqueue(node, stream_, early);
      }
      tails[node] = capture.tail();
    }
    Nodes last;
    for (std::size_t node = 0; node < script.node_count; ++node) {
      if (!is_parent[node]) last.insert(last.end(), tails[node].begin(), tails[node].end());
    }
    return last;
  }

  void launch_decision(DecideArgs args, bool early) const {
    cudaFuncAttributes kernel{};
    check(cudaFuncGetAttributes(&kernel, decide_kernel()), "loading a kernel");
    cudaLaunchAttribute attribute{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{.gridDim = dim3(1), .blockDim = dim3(1), .stream = stream_};
    config.attrs = &attribute;
    // Code that was built for an older architecture lacks the wait.
    config.numAttrs = early && kernel.ptxVersion >= 90 ? 1 : 0;
    void* parameter = &args;
    check(cudaLaunchKernelExC(&config, decide_kernel(), &parameter), "capturing a condition");
  }

  void add_conditional(Capture& capture, const ControlScript& control, bool early) {
    cudaGraph_t graph = capture.graph();
    cudaGraphConditionalHandle handle{};
    check(cudaGraphConditionalHandleCreate(&handle, graph, 0, 0), "creating a condition");
    launch_decision({control.decision, handle, true}, early);

    cudaGraphNodeParams parameters{};
    parameters.type = cudaGraphNodeTypeConditional;
    parameters.conditional.handle = handle;
    parameters.conditional.type =
        control.decision.is_loop ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf;
    const bool has_else = control.bodies.size() == 2 && control.bodies[1].node_count != 0;
    const unsigned count = has_else ? 2 : 1;
    parameters.conditional.size = count;
    const Nodes before = capture.tail();
    Nodes added(1);
    check(cudaGraphAddNode(added.data(), graph, before.data(), nullptr, before.size(), &parameters),
          "adding a conditional node");
    for (unsigned i = 0; i < count; ++i) {
      bodies_.push_back({parameters.conditional.phGraph_out[i],
                         control.bodies[i],
                         {control.decision, handle, false}});
    }
    capture.follow(added);
  }

  void fill(const Body& body) {
    Capture capture(stream_, body.graph);
    Nodes last = add_nodes(capture, body.script);
    const bool is_loop = body.next_round.decision.is_loop;
    if (is_loop) launch_decision(body.next_round, follow(capture, last));
    capture.finish();
    if (is_loop || !last.empty()) return;
    cudaGraphNode_t nothing = nullptr;
    check(cudaGraphAddEmptyNode(&nothing, body.graph, nullptr, 0), "adding an empty body");
  }

  cudaStream_t stream_;
  bool early_launch_;
  std::deque<Body> bodies_;
};

}  // namespace

std::unique_ptr<Recording> record_on_cuda(const RecordingScript& script, Stream stream,
                                          bool early_launch) {
  Recorder recorder(stream, early_launch);
  try {
    return recorder.record(script);
  } catch (const Error& error) {
    // CUDA does not promise that a graph with conditional nodes can have early launches.
    if (!early_launch || !recorder.has_bodies() || error.code() != ErrorCode::kDeviceError) throw;
  }
  return Recorder(stream, false).record(script);
}

}  // namespace launcher::device
