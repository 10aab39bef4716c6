#include "runtime/services.hpp"

#include <algorithm>

namespace launcher::runtime {
namespace {

// Ending a job takes about as long as submitting one, so one thread cannot keep up with several.
constexpr int kWorkersPerCompletion = 2;
constexpr int kMostCompletions = 4;
constexpr std::size_t kFewJobs = 8;

std::deque<Completion> start_completions(device::Device& device, int threads) {
  std::deque<Completion> completions;
  for (int left = std::clamp(threads / kWorkersPerCompletion, 1, kMostCompletions); left > 0;
       --left) {
    completions.emplace_back(device);
  }
  return completions;
}

}  // namespace

Services::Services(device::Device& on, int threads, Generators generate)
    : device(on),
      generators(generate),
      workers(on, threads),
      streams(workers),
      events(on, false),
      timed_events(on, true),
      completions(start_completions(on, threads)),
      transfers(workers, completions.front()) {}

Completion& Services::choose_completion() {
  if (open_jobs <= kFewJobs) return completions.front();
  // A submitting thread keeps to one, so that few threads meet at each one's lock.
  static std::atomic<std::size_t> submitters = 0;
  thread_local const std::size_t submitter = submitters++;
  return completions[submitter % completions.size()];
}

void Services::abandon(const std::string& reason) {
  for (Completion& completion : completions) completion.abandon(reason);
}

void Services::recover(std::uint32_t stream) {
  if (!is_abandoned()) streams.at(stream).recover();
}

Async Services::drain(Stream stream) {
  device::Event* event = &events.take();
  const std::shared_ptr<void> giver(nullptr,
                                    [&](void* /*none*/) { events.give_back({&event, 1}); });
  event->record(stream);
  Completion::Until drained = completions.front().until(event);
  co_await drained;
}

void Services::stop() {
  stopping = true;
  if (!completions.empty() && is_abandoned()) streams.drain();
  completions.clear();
  workers.drain();
}

}  // namespace launcher::runtime
