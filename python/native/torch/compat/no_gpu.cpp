// The build for CPU tensors only.
#include "launcher/error.hpp"
#include "torch/compat/gpu.hpp"

namespace launcher::pytorch::gpu {
namespace {

[[noreturn]] void refuse() {
  throw Error(ErrorCode::kUnsupported, "launcher.torch was built without CUDA");
}

}  // namespace

bool is_built() noexcept { return false; }
Stream current_stream(c10::DeviceIndex /*device*/) { refuse(); }
bool is_started() noexcept { return false; }
c10::Stream callers_stream(c10::DeviceIndex /*device*/) { refuse(); }
bool is_caller_capturing() { return false; }
void adopt(c10::Stream /*stream*/) { refuse(); }
bool keeps_workspaces() { refuse(); }
void* own_workspace(c10::DeviceIndex /*device*/) { refuse(); }
std::int64_t classic_workspace_bytes() { refuse(); }
void write_words(c10::DeviceIndex /*device*/, void* /*to*/,
                 std::span<const std::uint64_t> /*words*/) {
  refuse();
}
std::span<std::uint64_t> pinned_words() { refuse(); }
void launch(c10::DeviceIndex /*device*/, void* /*function*/, std::array<unsigned, 3> /*grid*/,
            unsigned /*threads*/, unsigned /*shared_bytes*/,
            std::span<std::uint64_t> /*parameters*/) {
  refuse();
}
void update(c10::DeviceIndex /*device*/, at::ScalarType /*dtype*/, const UpdateRule& /*rule*/,
            const UpdateNumbers& /*numbers*/, const UpdateNumbers* /*late*/,
            std::span<const Updated> /*tensors*/) {
  refuse();
}
c10::Allocator* allocator() { refuse(); }
std::size_t allocated_bytes(c10::DeviceIndex /*device*/) { refuse(); }
void copy_in_turn(c10::DeviceIndex /*device*/, std::span<const Copy> /*copies*/) { refuse(); }
void copy_many(c10::DeviceIndex /*device*/, std::span<const Copy> /*copies*/) { refuse(); }
bool adds_bias_apart(std::span<const c10::IValue> /*arguments*/) { refuse(); }
Draws exchange_draws(c10::DeviceIndex /*device*/, Draws /*draws*/) { refuse(); }
Stream spare_stream(c10::DeviceIndex /*device*/) { refuse(); }
bool is_capturing(Stream /*stream*/) { refuse(); }
void drain(c10::Stream /*stream*/) noexcept {}
std::size_t blas_workspace_bytes(BlasUse /*use*/) { refuse(); }
Observation observe(c10::DeviceIndex /*device*/, std::optional<BlasUse> /*blas*/,
                    bool /*is_product*/, c10::function_ref<void()> /*work*/) {
  refuse();
}
Draws reserve_draws(c10::DeviceIndex /*device*/, std::uint64_t /*count*/) { refuse(); }
void run_in(const Environment& /*environment*/, c10::function_ref<void()> /*work*/) { refuse(); }

}  // namespace launcher::pytorch::gpu
