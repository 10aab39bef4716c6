#include <cub/device/device_scan.cuh>
#include <launcher/error.hpp>

#include "cumsum.hpp"

namespace {

// With no scratch, CUB only says how much it needs.
std::size_t scan(void* scratch, std::size_t scratch_bytes, const float* in, float* out,
                 std::size_t count, cudaStream_t stream) {
  const cudaError_t status =
      cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, in, out, count, stream);
  if (status != cudaSuccess) {
    throw launcher::Error(launcher::ErrorCode::kTaskFailed, cudaGetErrorString(status));
  }
  return scratch_bytes;
}

}  // namespace

launcher::PreparedOp cumsum_on_cuda(const launcher::OpCall& call,
                                    launcher::PrepareContext& /*context*/) {
  const std::size_t count = call.outputs[0].elements();
  const std::size_t scratch_bytes = scan(nullptr, 0, nullptr, nullptr, count, nullptr);
  return {[=](const launcher::TaskContext& task) {
            scan(task.scratch, scratch_bytes, task.in<float>(0), task.out<float>(), count,
                 task.stream);
          },
          scratch_bytes};
}
