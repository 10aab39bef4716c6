// The build for CPU tensors only.
#include "launcher/error.hpp"
#include "torch/gpu.hpp"

namespace launcher::pytorch::gpu {
namespace {

[[noreturn]] void refuse() {
  throw Error(ErrorCode::kUnsupported, "launcher.torch was built without CUDA");
}

}  // namespace

bool is_built() noexcept { return false; }
Stream current_stream(c10::DeviceIndex /*device*/) { refuse(); }
Stream spare_stream(c10::DeviceIndex /*device*/) { refuse(); }
bool is_capturing(Stream /*stream*/) { refuse(); }
void drain(c10::Stream /*stream*/) noexcept {}
std::size_t blas_workspace_bytes(BlasUse /*use*/) { refuse(); }
Observation observe(c10::DeviceIndex /*device*/, const std::function<void()>& /*work*/) {
  refuse();
}
Draws reserve_draws(c10::DeviceIndex /*device*/, std::uint64_t /*count*/) { refuse(); }
void run_in(const Environment& /*environment*/, const std::function<void()>& /*work*/) { refuse(); }

}  // namespace launcher::pytorch::gpu
