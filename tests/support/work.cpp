#include "support/work.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "support/work_kernels.hpp"

namespace launcher::testing {
namespace {

constexpr std::size_t kWords = 4096;
constexpr bool kHasCuda = LAUNCHER_HAS_CUDA != 0;

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::seconds(gpu::kPatienceSeconds);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

std::int32_t mix(std::int32_t a, std::int32_t b, std::int32_t salt) { return gpu::mix(a, b, salt); }

void enqueue_mix(Stream stream, std::int32_t* out, const std::int32_t* a, const std::int32_t* b,
                 std::int32_t salt) {
  if (stream.kind() == DeviceKind::kCpu) {
    stream.enqueue([=] { *out = mix(*a, *b, salt); });
  } else if constexpr (kHasCuda) {
    gpu::launch_mix(stream, out, a, b, salt);
  }
}

void Flag::raise() const { std::atomic_ref{* word_} = 1; }
bool Flag::is_raised() const { return std::atomic_ref(*word_) != 0; }

bool Flag::await() const {
  if (eventually([this] { return is_raised(); })) return true;
  std::atomic_ref{* timeouts_} = 1;
  return false;
}

void Flag::enqueue_raise(Stream stream) const {
  if (stream.kind() == DeviceKind::kCpu) {
    stream.enqueue([flag = *this] { flag.raise(); });
  } else if constexpr (kHasCuda) {
    gpu::launch_raise(stream, word_);
  }
}

void Flag::enqueue_await(Stream stream) const {
  if (stream.kind() == DeviceKind::kCpu) {
    stream.enqueue([flag = *this] { static_cast<void>(flag.await()); });
  } else if constexpr (kHasCuda) {
    gpu::launch_await(stream, word_, timeouts_);
  }
}

void DeviceWork::SetUp() {
  // As our programs do. With fewer queues, streams that share one wait for each other.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  OnEachDevice::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  device_ = device::open_device(GetParam());
  scope_.emplace(*device_);
  if constexpr (kHasCuda) {
    if (on_gpu()) gpu::preload();
  }
  memory_ = device_->allocate(kWords * sizeof(std::int32_t), Memory::kPinned);
  std::fill_n(static_cast<std::int32_t*>(memory_.get()), kWords, 0);
  timeouts_ = words(1);
  launcher();
}

void DeviceWork::TearDown() {
  if (!device_) return;
  EXPECT_TRUE(eventually([this] { return launcher().status().jobs_open == 0; }));
  for (const auto& owned : streams_) owned->recover();
  EXPECT_EQ(std::atomic_ref(*timeouts_).load(), 0) << "a wait on a flag gave up";
}

Flag DeviceWork::flag() { return {words(1), timeouts_}; }

std::int32_t* DeviceWork::words(std::size_t count) {
  if (used_words_ + count > kWords) throw std::length_error("the test uses too many words");
  return static_cast<std::int32_t*>(memory_.get()) +
         std::exchange(used_words_, used_words_ + count);
}

Stream DeviceWork::stream() {
  return streams_.emplace_back(device_->create_stream("test", 0))->view();
}

void DeviceWork::synchronize(Stream stream) {
  const auto event = device_->create_event(false);
  event->record(stream);
  ASSERT_TRUE(eventually([&] { return event->done(); }));
}

}  // namespace launcher::testing
