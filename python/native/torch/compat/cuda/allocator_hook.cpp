#include "torch/compat/cuda/allocator_hook.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <mutex>
#include <utility>

#include "torch/compat/version.hpp"

namespace launcher::pytorch::gpu {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

thread_local AllocatorHook* active = nullptr;

void drop_taken(void* address) {
  if (active != nullptr) active->give_back(address);
}

void* take(std::size_t size_bytes) {
  return active != nullptr && size_bytes != 0 ? active->take(size_bytes) : nullptr;
}

void* noted(void* address, std::size_t size_bytes) {
  if (active != nullptr && size_bytes != 0) active->note(address, size_bytes);
  return address;
}

class Forwarder final : public caching::CUDAAllocator {
 public:
  explicit Forwarder(CUDAAllocator& inner) : inner_(inner) {}

  c10::DataPtr allocate(std::size_t size_bytes) override {
    if (void* address = take(size_bytes)) {
      return {address, address, drop_taken, {c10::kCUDA, c10::cuda::current_device()}};
    }
    c10::DataPtr data = inner_.allocate(size_bytes);
    noted(data.get(), size_bytes);
    return data;
  }
  void* raw_alloc(std::size_t size_bytes) override {
    void* address = take(size_bytes);
    return address != nullptr ? address : noted(inner_.raw_alloc(size_bytes), size_bytes);
  }
  void* raw_alloc_with_stream(std::size_t size_bytes, cudaStream_t stream) override {
    if (void* address = take(size_bytes)) return address;
    return noted(inner_.raw_alloc_with_stream(size_bytes, stream), size_bytes);
  }
  void raw_delete(void* address) override {
    if (active == nullptr || !active->give_back(address)) inner_.raw_delete(address);
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override {
    if (active == nullptr) return inner_.raw_deleter();
    return [](void* address) { caching::get()->raw_delete(address); };
  }

  // The rest only forwards.
  [[nodiscard]] bool is_simple_data_ptr(const c10::DataPtr& data) const override {
    return inner_.is_simple_data_ptr(data);
  }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    inner_.copy_data(to, from, count);
  }
  bool initialized() override { return inner_.initialized(); }
  void emptyCache(MempoolId_t pool) override { inner_.emptyCache(pool); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex device) override {
    return inner_.getDeviceStats(device);
  }
  void resetAccumulatedStats(DeviceIndex device) override { inner_.resetAccumulatedStats(device); }
  void resetPeakStats(DeviceIndex device) override { inner_.resetPeakStats(device); }
  std::pair<std::size_t, std::size_t> getMemoryInfo(DeviceIndex device) override {
    return inner_.getMemoryInfo(device);
  }
  void init(int device_count) override { inner_.init(device_count); }
  double getMemoryFraction(DeviceIndex device) override { return inner_.getMemoryFraction(device); }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    inner_.setMemoryFraction(fraction, device);
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    return inner_.getExpandableSegmentSizes(device);
  }
  void enable(bool value) override { inner_.enable(value); }
  [[nodiscard]] bool isEnabled() const override { return inner_.isEnabled(); }
  void cacheInfo(DeviceIndex device, std::size_t* largest) override {
    inner_.cacheInfo(device, largest);
  }
  void* getBaseAllocation(void* address, std::size_t* size) override {
    return inner_.getBaseAllocation(address, size);
  }
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (data.get_deleter() != drop_taken) inner_.recordStream(data, stream);
  }
  caching::SnapshotInfo snapshot(MempoolId_t pool, bool include_traces) override {
    return inner_.snapshot(pool, include_traces);
  }
  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override {
    inner_.beginAllocateToPool(device, pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
    inner_.endAllocateToPool(device, pool);
  }
  void releasePool(DeviceIndex device, MempoolId_t pool) override {
    inner_.releasePool(device, pool);
  }
  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override {
    return inner_.getPoolUseCount(device, pool);
  }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> allocator) override {
    inner_.createOrIncrefPool(device, pool, std::move(allocator));
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool use) override {
    inner_.setUseOnOOM(device, pool, use);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t pool) override {
    inner_.setNoSplit(device, pool);
  }
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    return inner_.checkPoolLiveAllocations(device, pool, expected);
  }
  caching::ShareableHandle shareIpcHandle(void* address) override {
    return inner_.shareIpcHandle(address);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return inner_.getIpcDevPtr(std::move(handle));
  }
  bool isHistoryEnabled() override { return inner_.isHistoryEnabled(); }
  void recordHistory(bool enabled, caching::CreateContextFn recorder, std::size_t max_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    inner_.recordHistory(enabled, recorder, max_entries, when, clear, skipped);
  }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& notes) override {
    inner_.recordAnnotation(notes);
  }
  void pushCompileContext(std::string& context) override { inner_.pushCompileContext(context); }
  void popCompileContext() override { inner_.popCompileContext(); }
  void setUserMetadata(const std::string& metadata) override { inner_.setUserMetadata(metadata); }
  std::string getUserMetadata() override { return inner_.getUserMetadata(); }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    inner_.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    inner_.attachAllocatorTraceTracker(std::move(tracker));
  }
  void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override {
    inner_.enablePeerAccess(device, peer);
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t count, cudaStream_t stream, bool peer_to_peer) override {
    return inner_.memcpyAsync(to, to_device, from, from_device, count, stream, peer_to_peer);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                              MempoolId_t pool) override {
    return inner_.getCheckpointState(device, pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    return inner_.setCheckpointPoolState(device, std::move(state));
  }
  std::string name() override { return inner_.name(); }
#if TORCH_VERSION_MINOR >= 12
  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* address) override {
    return inner_.getContextForPointer(address);
  }
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    inner_.attachOomRejectionObserver(std::move(observer));
  }
#endif
#if TORCH_VERSION_MINOR >= 13
  void markCaptureBegin(DeviceIndex device) override { inner_.markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { inner_.markCaptureEnd(device); }
  c10::DataPtr allocateWithAddress(std::size_t size_bytes, void* address) override {
    return inner_.allocateWithAddress(size_bytes, address);
  }
#endif
#if TORCH_VERSION_MINOR >= 14
  bool supportsUserMetadata() override { return inner_.supportsUserMetadata(); }
  void annotateMemory(const void* address, const std::string& metadata) override {
    inner_.annotateMemory(address, metadata);
  }
#endif
#if TORCH_VERSION_MINOR >= 16
  bool isCaptureContext(DeviceIndex device) override { return inner_.isCaptureContext(device); }
  void restoreExpandableSegment(
      DeviceIndex device, cudaStream_t stream, MempoolId_t pool, bool is_small, std::size_t address,
      std::size_t reserved_bytes, std::size_t segment_bytes,
      caching::Expandable_Segments_Handle_Type handle,
      const std::vector<std::pair<std::size_t, std::size_t>>& mapped) override {
    inner_.restoreExpandableSegment(device, stream, pool, is_small, address, reserved_bytes,
                                    segment_bytes, handle, mapped);
  }
#endif

 private:
  CUDAAllocator& inner_;
};

}  // namespace

AllocatorHook::AllocatorHook() : outer_(std::exchange(active, this)) {
  static std::once_flag installed;
  // Never freed: every later storage points to it.
  std::call_once(installed, [] { caching::allocator = new Forwarder(*caching::get()); });
}

AllocatorHook::~AllocatorHook() { active = outer_; }

}  // namespace launcher::pytorch::gpu
