#include "torch/intercept/lane.hpp"

#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <pthread.h>

#include <algorithm>
#include <thread>

#include "launcher/error.hpp"
#include "sync/spin.hpp"
#include "torch/compat/gpu.hpp"
#include "torch/intercept/bystanders.hpp"
#include "torch/intercept/byte_operators.hpp"
#include "torch/intercept/stretches.hpp"

namespace launcher::pytorch {
namespace {

using std::chrono::microseconds;

// Waking the worker costs the caller a system call, and the first operator tens of microseconds.
constexpr microseconds kSpinInCall{2000};
constexpr microseconds kSpinBetweenCalls{300};
constexpr microseconds kSpinWithGil{20};
constexpr microseconds kSpinForWorker{2000};
constexpr microseconds kNap{50};

// A stretch ends where a hash of the last few operators is the least of the recent ones. That is
// the same place on every call, and the same place in every round of a short loop.
constexpr std::size_t kShortestStretch = 20;
constexpr std::size_t kLongestStretch = 80;
constexpr std::size_t kShortestTail = 8;
constexpr unsigned kBitsAnOperator = 16;

void just_run(c10::function_ref<void()> work) { work(); }

Unlocker without_gil = just_run;
thread_local bool is_worker = false;

class KeptWarnings final : public c10::WarningHandler {
 public:
  explicit KeptWarnings(std::vector<c10::Warning>& kept) : kept_(kept) {}
  void process(const c10::Warning& warning) override { kept_.push_back(warning); }

 private:
  std::vector<c10::Warning>& kept_;
};

}  // namespace

Lane& Lane::get() {
  static Lane& lane = *new Lane;  // Its thread runs for as long as the process.
  return lane;
}

void Lane::set_unlocker(Unlocker unlocker) { without_gil = unlocker; }

Lane::Lane() {
  pthread_atfork([] { get().stand_by(); }, nullptr,
                 [] {
                   get().is_forked_ = get().has_been_taken_;
                   get().done_ = get().pushed_.load();
                 });
}

bool Lane::try_take() {
  if (is_forked_ || is_taken_.exchange(true, std::memory_order_acquire)) return false;
  has_been_taken_ = true;
  return true;
}

void Lane::give_back() noexcept { is_taken_.store(false, std::memory_order_release); }

void Lane::set_surroundings(const Surroundings& surroundings) {
  surroundings_ = surroundings;
  has_new_surroundings_ = true;
  if (std::exchange(has_thread_, true)) return;
  std::thread([this] { serve(); }).detach();
}

Deferred& Lane::next() {
  const std::size_t position = pushed_.load(std::memory_order_relaxed);
  // Checking only now and then keeps the worker's counter out of this core's cache.
  constexpr std::size_t kBetweenChecks = 128;
  if (position % kBetweenChecks == 0 && position + kBetweenChecks > done_ + kSlots) {
    const auto start = Clock::now();
    await(position + kBetweenChecks - kSlots);
    waited_ += Clock::now() - start;
  }
  return ring_[position % kSlots];
}

void Lane::push(bool may_be_in_stretch) {
  const std::size_t position = pushed_.load(std::memory_order_relaxed);
  Deferred& call = ring_[position % kSlots];
  recent_operators_ = (recent_operators_ << kBitsAnOperator) +
                      static_cast<std::uint64_t>(call.traits - all_traits().data());
  const std::uint64_t mark = recent_operators_ * 0x9E3779B97F4A7C15U;
  marks_[position % marks_.size()] = mark;
  if (!may_be_in_stretch || stretch_length_ == kLongestStretch ||
      (stretch_length_ >= kShortestStretch && mark == std::ranges::min(marks_))) {
    close_stretch();
  }
  call.stretch_length.store(0, std::memory_order_relaxed);
  call.starts_stretch = may_be_in_stretch && stretch_length_++ == 0;
  if (call.starts_stretch) stretch_start_ = position;
  pushed_.store(position + 1);
  if (is_asleep_) wake();
}

void Lane::close_stretch() {
  const std::size_t length = std::exchange(stretch_length_, 0);
  if (length == 0) return;
  ring_[stretch_start_ % kSlots].stretch_length.store(static_cast<std::uint32_t>(length),
                                                      std::memory_order_release);
}

void Lane::wake() {
  const std::scoped_lock lock(mutex_);
  is_asleep_ = false;
  woken_.notify_one();
}

// The worker may need the GIL, to drop a storage that Python has seen.
void Lane::await(std::size_t count) {
  const auto is_done = [&] { return done_.load(std::memory_order_acquire) >= count; };
  if (spin_until(kSpinWithGil, is_done)) return;
  without_gil([&] {
    if (spin_until(kSpinForWorker, is_done)) return;
    while (!is_done()) std::this_thread::sleep_for(kNap);
  });
}

void Lane::flush() {
  close_stretch();
  const std::size_t count = pushed_.load(std::memory_order_relaxed);
  if (done_.load(std::memory_order_acquire) != count) {
    const auto start = Clock::now();
    await(count);
    waited_ += Clock::now() - start;
  }
  if (!warnings_.empty()) {
    for (const c10::Warning& warning : std::exchange(warnings_, {})) c10::warn(warning);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Lane::stand_by() {
  const std::size_t count = pushed_.load();
  if (is_worker || done_.load(std::memory_order_acquire) >= count) return;
  ++bystanders_;
  await(count);
  --bystanders_;
}

std::pair<Clock::duration, Clock::duration> Lane::take_times() {
  return {std::exchange(busy_, {}), std::exchange(waited_, {})};
}

void Lane::serve() {
  pthread_setname_np(pthread_self(), "launcher-live");
  is_worker = true;
  restore_hooks(false);
  KeptWarnings kept(warnings_);
  const c10::WarningUtils::WarningHandlerGuard keeping(&kept);
  for (std::size_t position = 0;;) {
    const auto has_work = [&] { return pushed_.load() != position; };
    if (!spin_until(kSpinBetweenCalls, has_work) &&
        !(is_taken() && spin_until(kSpinInCall, has_work))) {
      std::unique_lock lock(mutex_);
      is_asleep_ = true;
      woken_.wait(lock, [&] { return !is_asleep_ || has_work(); });
      is_asleep_ = false;
      continue;
    }
    position += launch_from(position);
    done_.store(position, std::memory_order_release);
  }
}

// Launches one operator, or a whole stretch, and says how many operators that was.
std::size_t Lane::launch_from(std::size_t position) {
  Deferred& first = ring_[position % kSlots];
  Stretches* stretches = first.starts_stretch ? surroundings_.stretches : nullptr;
  const auto length = [&] { return first.stretch_length.load(std::memory_order_acquire); };
  if (stretches != nullptr && stretches->is_patient()) {
    spin_until(kSpinInCall, [&] { return length() != 0 || bystanders_ != 0; });
  }
  const auto start = Clock::now();
  // A stretch that is whole before its first operator is launched shows that the worker is behind.
  const bool is_whole = stretches != nullptr && length() >= kShortestTail;
  c10::SmallVector<Deferred*, kLongestStretch> calls{&first};
  while (is_whole && calls.size() < length())
    calls.push_back(&ring_[(position + calls.size()) % kSlots]);

  std::size_t launched = 0;
  try {
    if (std::exchange(has_new_surroundings_, false)) {
      if (const auto& stream = surroundings_.stream) {
        gpu::adopt(*stream);
      } else if (at::get_num_threads() != surroundings_.cpu_threads) {
        at::set_num_threads(surroundings_.cpu_threads);
      }
    }
    if (is_whole && !failure_)
      stretches->launch({calls.data(), calls.size()}, surroundings_.stream, launched);
    while (launched < calls.size() && !failure_)
      launched += launch(std::span(calls.data(), calls.size()).subspan(launched));
  } catch (...) {
    failure_text_ = calls[std::min(launched, calls.size() - 1)]->traits->full_name();
    try {
      throw;
    } catch (c10::Error& error) {
      error.add_context("in " + failure_text_ + ", which was launched after its call returned");
      failure_ = std::current_exception();
    } catch (...) {
      failure_ = std::make_exception_ptr(
          std::runtime_error(failure_text_ + ": " + current_error().what()));
    }
  }
  for (; launched < calls.size(); ++launched) {
    calls[launched]->abandon("this tensor was never computed, since " + failure_text_ + " failed");
  }
  for (Deferred* call : calls) call->clear();
  busy_ += Clock::now() - start;
  return calls.size();
}

std::size_t Lane::launch(std::span<Deferred* const> calls) {
  std::size_t count = run_as_bytes(calls);
  if (count == 0) {
    Deferred& call = *calls[count++];
    with_kernels_only(call.state, [&] {
      call.assemble();
      call.traits->handle.callBoxed(call.values);
      call.deliver();
    });
  }
  for (Deferred* call : calls.first(count)) call->clear();
  return count;
}

}  // namespace launcher::pytorch
