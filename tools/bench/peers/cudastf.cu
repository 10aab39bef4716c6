#include <cuda/experimental/stf.cuh>

#include "../systems.hpp"

namespace bench {

// Tokens carry the order and no data, and the streams and events are kept from run to run: the
// cheapest way that CUDASTF offers to run a new DAG.
Runner cudastf_streams(const Workload& workload) {
  namespace stf = cuda::experimental::stf;
  return [&workload, resources = stf::async_resources_handle()] {
    stf::stream_ctx context(resources);
    std::vector<decltype(context.token())> tokens;
    tokens.reserve(workload.cells);
    for (std::size_t i = 0; i < workload.cells; ++i) tokens.push_back(context.token());
    std::vector<bool> written(workload.cells);
    for (const Node& node : workload.nodes) {
      auto task = context.task();
      task.add_deps(written[node.out] ? tokens[node.out].rw() : tokens[node.out].write());
      written[node.out] = true;
      for (const std::size_t input : node.in) {
        if (input != node.out) task.add_deps(tokens[input].read());
      }
      task->*[&](cudaStream_t stream) { workload.launch(node, stream); };
    }
    context.finalize();
  };
}

}  // namespace bench
