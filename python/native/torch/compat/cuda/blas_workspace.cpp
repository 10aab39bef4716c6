#include "torch/compat/cuda/blas_workspace.hpp"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <ranges>
#include <regex>
#include <shared_mutex>
#include <vector>

#include "torch/compat/cuda/allocator_hook.hpp"

namespace launcher::pytorch::gpu {
namespace {

// A handle is one thread's, so only that thread touches a pair's entries.
using Table = at::cuda::WorkspaceMapWithMutex;

Table& classic_table() { return at::cuda::cublas_handle_stream_to_workspace(); }
Table& lt_table() { return at::cuda::cublaslt_handle_stream_to_workspace(); }
std::array<Table*, 2> tables() { return {&classic_table(), &lt_table()}; }

#if TORCH_VERSION_MINOR < 13
const at::DataPtr& memory_of(const at::DataPtr& entry) { return entry; }
std::size_t size_of(const at::DataPtr& /*entry*/) { return 0; }
void swap(at::DataPtr& entry, Workspace& workspace) { std::swap(entry, workspace.first); }
#else
const at::DataPtr& memory_of(const Workspace& entry) { return entry.first; }
std::size_t size_of(const Workspace& entry) { return entry.second; }
#endif

// Without the exclusive lock, which would put other workers to sleep. False if there is no entry.
bool swap_entry(Table& table, const WorkspaceKey& key, Workspace& workspace) {
  const std::shared_lock lock(table.mutex);
  const auto found = table.map.find(key);
  if (found != table.map.end()) swap(found->second, workspace);
  return found != table.map.end();
}

bool clear_entry(Table& table, const WorkspaceKey& key) {
  Workspace none;
  return swap_entry(table, key, none);
}

void put(Table& table, const WorkspaceKey& key, Workspace workspace) {
  if (swap_entry(table, key, workspace)) return;
  const std::scoped_lock lock(table.mutex);
  swap(table.map[key], workspace);
}

std::optional<Workspace> remove(Table& table, const WorkspaceKey& key) {
  const std::scoped_lock lock(table.mutex);
  auto entry = table.map.extract(key);
  if (!entry) return std::nullopt;
  Workspace removed;
  swap(entry.mapped(), removed);
  return removed;
}

Workspace borrowed(void* address, std::size_t size_bytes, c10::Device device) {
  return {at::DataPtr(address, device), size_bytes};
}

class StandIn final : public AllocatorHook {
 public:
  explicit StandIn(void* address) : address_(address) {}
  void* take(std::size_t /*size_bytes*/) override { return address_; }

 private:
  void* address_;
};

// Asking PyTorch for a handle also allocates a workspace; `spare`, if given, stands in for that.
WorkspaceKey current_key(c10::DeviceIndex device, void* spare) {
  thread_local std::map<c10::DeviceIndex, void*> handles;
  void*& handle = handles[device];
  if (handle == nullptr) {
    const c10::cuda::CUDAGuard on_device(device);
    const StandIn stand_in(spare);
    handle = at::cuda::getCurrentCUDABlasHandle();
  }
  return {handle, c10::cuda::getCurrentCUDAStream(device).stream()};
}

// Another handle's than `except`, for the current stream. Only an entry that owns its memory is
// there to stay.
Workspace find_owned(Table& table, c10::DeviceIndex device, const void* except = nullptr) {
  void* const stream = c10::cuda::getCurrentCUDAStream(device).stream();
  const std::shared_lock lock(table.mutex);
  for (const auto& [key, entry] : table.map) {
    const at::DataPtr& memory = memory_of(entry);
    if (std::get<1>(key) == stream && std::get<0>(key) != except && memory.get() != nullptr &&
        memory.get_context() != nullptr && memory.device().index() == device) {
      return borrowed(memory.get(), size_of(entry), memory.device());
    }
  }
  return {};
}

#if TORCH_VERSION_MINOR != 12
std::size_t usual_bytes() { return at::cuda::getChosenWorkspaceSize(); }
#else
// PyTorch 2.12 declares that function and lacks it. No card's default is larger than this one.
std::size_t usual_bytes() {
  constexpr std::size_t kMostByDefault = std::size_t{32} << 20U;
  const char* setting = std::getenv("CUBLAS_WORKSPACE_CONFIG");
  const std::string text = setting != nullptr ? setting : "";
  static const std::regex kKibibytesAndCount(":([0-9]+):([0-9]+)");
  std::optional<std::size_t> total;
  for (std::sregex_iterator it(text.begin(), text.end(), kKibibytesAndCount), end; it != end; ++it)
    total = total.value_or(0) + (std::stoull(it->str(1)) * 1024 * std::stoull(it->str(2)));
  return total.value_or(kMostByDefault);
}
#endif

// cuBLASLt's lies ahead of the other, which must stay aligned.
std::size_t lt_bytes() {
  constexpr std::size_t kAlignmentBytes = 256;
  return ((at::cuda::getCUDABlasLtWorkspaceSize() / kAlignmentBytes) + 1) * kAlignmentBytes;
}

// cuBLAS fills a workspace from its start. If a write is missed, it takes a slower kernel.
constexpr std::size_t kMarkedBytes = 16384;
constexpr unsigned char kMark = 0xA5;

cudaStream_t stream_of(const WorkspaceKey& key) {
  return static_cast<cudaStream_t>(std::get<1>(key));
}

bool is_written(const void* workspace, cudaStream_t stream) {
  std::vector<unsigned char> bytes(std::min(kMarkedBytes, usual_bytes()));
  C10_CUDA_CHECK(
      cudaMemcpyAsync(bytes.data(), workspace, bytes.size(), cudaMemcpyDeviceToHost, stream));
  C10_CUDA_CHECK(cudaStreamSynchronize(stream));
  return std::ranges::any_of(bytes, [](unsigned char byte) { return byte != kMark; });
}

}  // namespace

bool keeps_workspaces() {
#if TORCH_VERSION_MINOR < 15
  return true;
#else
  return at::cuda::isCUDABlasWorkspaceCachingEnabled();
#endif
}

void find_passing_workspace(Observation& seen) {
  const auto could_be_one = [](const auto& allocation) {
    return allocation.second == usual_bytes() ||
           allocation.second == at::cuda::getCUDABlasLtWorkspaceSize();
  };
  seen.blas = BlasUse::kNone;
  if (seen.allocations.empty() ||
      std::ranges::find_if(seen.allocations, could_be_one) != std::prev(seen.allocations.end())) {
    return;
  }
  seen.blas = seen.allocations.back().second == usual_bytes() ? BlasUse::kLarge : BlasUse::kSmall;
  seen.allocations.pop_back();
}

std::size_t blas_workspace_bytes(BlasUse use) {
  return lt_bytes() + (use == BlasUse::kLarge ? usual_bytes() : 0);
}

void make_workspaces(c10::DeviceIndex device) {
  const c10::cuda::CUDAGuard on_device(device);
  at::cuda::getCurrentCUDABlasHandle();
  at::cuda::getCUDABlasLtWorkspace();
}

std::int64_t classic_workspace_bytes() { return static_cast<std::int64_t>(usual_bytes()); }

void* own_workspace(c10::DeviceIndex device) {
  const auto look_up = [key = current_key(device, nullptr)]() -> void* {
    const std::shared_lock lock(classic_table().mutex);
    const auto found = classic_table().map.find(key);
    const bool fits = found != classic_table().map.end() &&
                      (kTorchSeries < 13 || size_of(found->second) >= usual_bytes());
    return fits ? memory_of(found->second).get() : nullptr;
  };
  if (void* found = look_up()) return found;
  make_workspaces(device);
  return look_up();
}

void borrow_workspaces(c10::DeviceIndex device) {
  void* const any = find_owned(classic_table(), device).first.get();
  if (any == nullptr) return;
  const WorkspaceKey key = current_key(device, any);
  for (Table* table : tables()) {
    Workspace theirs = find_owned(*table, device, std::get<0>(key));
    if (theirs.first.get() != nullptr) put(*table, key, std::move(theirs));
  }
}

WorkspaceTrial::WorkspaceTrial(c10::DeviceIndex device, bool is_product)
    : key_(current_key(device, nullptr)), is_product_(is_product) {
  if (!is_product) {
    saved_ = {remove(classic_table(), key_), remove(lt_table(), key_)};
    return;
  }
  make_workspaces(device);
  kept_ = own_workspace(device);
  if (kept_ != nullptr) note(kept_, usual_bytes());
}

WorkspaceTrial::~WorkspaceTrial() {
  for (std::size_t i = 0; i < saved_.size() && !is_product_; ++i) {
    remove(*tables()[i], key_);
    if (auto& saved = saved_[i]) put(*tables()[i], key_, std::move(*saved));
  }
}

void WorkspaceTrial::note(void* address, std::size_t size_bytes) const {
  if (size_bytes != usual_bytes()) return;
  C10_CUDA_CHECK(
      cudaMemsetAsync(address, kMark, std::min(kMarkedBytes, size_bytes), stream_of(key_)));
}

void WorkspaceTrial::conclude(Observation& seen) const {
  const auto classic = is_product_ ? std::nullopt : remove(classic_table(), key_);
  const auto lt = is_product_ ? std::nullopt : remove(lt_table(), key_);
  if (!is_product_ && !classic && !lt) return;
  // An address may be used, freed and used again: the last use is the workspace's.
  for (const auto* made : {&classic, &lt}) {
    if (!*made) continue;
    const auto address = reinterpret_cast<std::uintptr_t>((*made)->first.get());
    const auto last = std::ranges::find(seen.allocations | std::views::reverse, address,
                                        &std::pair<std::uintptr_t, std::size_t>::first);
    if (last != seen.allocations.rend()) seen.allocations.erase(std::next(last).base());
  }
  // LentWorkspace could not tell such an allocation from that of a workspace.
  const bool has_look_alike = std::ranges::any_of(
      seen.allocations, [](const auto& entry) { return entry.second == usual_bytes(); });
  // With this setting, the default after 2.11, cuBLASLt takes its workspace from the table that
  // LentWorkspace empties.
  static const bool may_be_unified =
      kTorchSeries > 11 || std::getenv("TORCH_CUBLASLT_UNIFIED_WORKSPACE") != nullptr;
  const void* marked = classic ? classic->first.get() : kept_;
  const bool is_large = may_be_unified || has_look_alike ||
                        (marked != nullptr && is_written(marked, stream_of(key_)));
  seen.blas = is_large ? BlasUse::kLarge : BlasUse::kSmall;
}

LentWorkspace::LentWorkspace(c10::DeviceIndex device, std::span<std::byte> memory, void* classic)
    : device_(c10::kCUDA, device),
      key_(current_key(device, memory.data())),
      lt_(memory.data()),
      classic_(classic != nullptr ? std::span(static_cast<std::byte*>(classic), usual_bytes())
                                  : memory.subspan(lt_bytes())) {
  if (!keeps_workspaces()) return;
  put(lt_table(), key_, borrowed(lt_, lt_bytes(), device_));
  if (!classic_.empty() || usual_bytes() == 0) {
    put(classic_table(), key_, borrowed(classic_.data(), classic_.size(), device_));
  } else if (clear_entry(classic_table(), key_)) {
    remove(classic_table(), key_);
  }
}

LentWorkspace::~LentWorkspace() {
  if (!keeps_workspaces()) return;
  for (Table* table : tables()) clear_entry(*table, key_);
}

void* LentWorkspace::take(std::size_t size_bytes) {
  if (!keeps_workspaces()) {
    void* fitting = size_bytes == at::cuda::getCUDABlasLtWorkspaceSize() ? lt_ : nullptr;
    if (size_bytes == classic_.size()) fitting = classic_.data();
    return fitting != nullptr && !std::exchange(is_taken_, true) ? fitting : nullptr;
  }
  if (!classic_.empty() || size_bytes != usual_bytes()) return nullptr;
  put(classic_table(), key_, borrowed(lt_, usual_bytes(), device_));
  return lt_;
}

void LentWorkspace::give_back(void* address) noexcept {
  if (!keeps_workspaces() || !classic_.empty() || address != lt_) return;
  // It cannot fail: PyTorch has just made the same call with this handle and address.
  cublasSetWorkspace(static_cast<cublasHandle_t>(std::get<0>(key_)), address, 0);
  remove(classic_table(), key_);
}

}  // namespace launcher::pytorch::gpu
