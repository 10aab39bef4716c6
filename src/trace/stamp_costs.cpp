#include "trace/stamp_costs.hpp"

#include <algorithm>

namespace launcher::trace {
namespace {

constexpr std::size_t kSamples = 16;
// Work that keeps a GPU's stream busy until the samples are all enqueued behind it.
constexpr std::int64_t kBacklogElements = std::int64_t{1} << 22U;
constexpr int kBacklogKernels = 48;

// Kernels that write one word, each between two events.
class Samples {
 public:
  explicit Samples(runtime::Services& services)
      : services_(services),
        backlog_{{services.device.info().kind == DeviceKind::kCuda ? kBacklogElements : 1}},
        memory_(services.device.allocate(backlog_.size_bytes(), Memory::kDevice)),
        events_(2 * kSamples) {
    for (auto& event : events_) event = services.device.create_event(true);
  }

  void enqueue_backlog(Stream stream) const {
    for (int i = 0; i < kBacklogKernels; ++i) {
      services_.generators.enqueue(Random{}, backlog_, memory_.get(), stream);
    }
  }

  void enqueue(Stream stream, void (device::Event::*record)(Stream)) const {
    for (std::size_t i = 0; i < events_.size(); i += 2) {
      (*events_[i].*record)(stream);
      services_.generators.enqueue(Fill{1.0}, TensorType{{1}}, memory_.get(), stream);
      (*events_[i + 1].*record)(stream);
    }
  }

  // A low quartile, since other jobs can only add to it.
  [[nodiscard]] double cost_us() const {
    std::vector<double> times_us;
    for (std::size_t i = 0; i < events_.size(); i += 2) {
      times_us.push_back(events_[i + 1]->microseconds_since(*events_[i]));
    }
    std::ranges::sort(times_us);
    return std::max(times_us[kSamples / 4] - kShortestKernelUs, 0.0);
  }

 private:
  runtime::Services& services_;
  TensorType backlog_;
  std::shared_ptr<void> memory_;
  std::vector<std::unique_ptr<device::Event>> events_;
};

}  // namespace

runtime::Async Calibration::find(runtime::Services& services, std::uint32_t borrowed,
                                 StampCosts& costs) {
  if (const std::scoped_lock lock(mutex_); known_) {
    costs = *known_;
    co_return;
  }
  const Stream stream = services.streams.at(borrowed).view();
  const Samples samples(services);
  const auto recording = services.device.record(
      {.node_count = 1,
       .parents = [](std::size_t /*node*/) { return std::span<const std::uint32_t>(); },
       .enqueue =
           [&](std::size_t /*node*/, Stream recorded, bool /*follows_kernel*/) {
             samples.enqueue(recorded, &device::Event::record_in_replay);
           }},
      stream);
  std::exception_ptr failure;
  try {
    recording->launch(stream);
    co_await services.drain(stream);
    costs.in_replay_us = samples.cost_us();

    samples.enqueue_backlog(stream);
    samples.enqueue(stream, &device::Event::record);
    co_await services.drain(stream);
    costs.in_stream_us = samples.cost_us();
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) {  // What was enqueued still uses the samples' memory.
    co_await services.workers.yield_to(runtime::Pool::kChores);
    services.recover(borrowed);
    std::rethrow_exception(failure);
  }
  co_await services.workers.become_worker();

  const std::scoped_lock lock(mutex_);
  known_ = costs;
}

}  // namespace launcher::trace
