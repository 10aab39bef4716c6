#include "runtime/transfers.hpp"

#include <algorithm>
#include <cstring>

namespace launcher::runtime {
namespace {

// Copying this much takes less time than moving to another thread.
constexpr std::size_t kBriefCopyBytes = std::size_t{64} << 10U;

}  // namespace

struct Transfers::Copy {
  Copy(void* target, const void* source, std::size_t size, Stream on, bool up, int threads)
      : to(static_cast<std::byte*>(target)),
        from(static_cast<const std::byte*>(source)),
        size_bytes(size),
        stream(on),
        is_upload(up),
        pumps(std::min<std::size_t>((size + kSliceBytes - 1) / kSliceBytes, threads)),
        finished(pumps) {}

  [[nodiscard]] std::size_t length_at(std::size_t offset) const {
    return std::min(kSliceBytes, size_bytes - offset);
  }

  std::byte* to;
  const std::byte* from;
  std::size_t size_bytes;
  Stream stream;
  bool is_upload;
  std::size_t pumps;
  Countdown finished;
  std::atomic<std::size_t> next_offset = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;  // Written by whoever first sets `failed`.
};

Transfers::Transfers(Workers& workers, Completion& completion)
    : workers_(workers),
      completion_(completion),
      device_(workers.device()),
      lender_(workers, kSlices),
      memory_(device_.allocate(kSlices * kSliceBytes, Memory::kPinned)),
      events_(kSlices) {
  for (auto& event : events_) event = device_.create_event(false);
}

std::byte* Transfers::bytes_of(std::uint32_t slice) const noexcept {
  return static_cast<std::byte*>(memory_.get()) + (slice * kSliceBytes);
}

Async Transfers::upload(void* to, const void* from, std::size_t size_bytes, Stream stream) {
  Copy copy(to, from, size_bytes, stream, true, workers_.threads());
  co_await run(copy);
}

Async Transfers::download(void* to, const void* from, std::size_t size_bytes, Stream stream) {
  Copy copy(to, from, size_bytes, stream, false, workers_.threads());
  co_await run(copy);
}

Async Transfers::run(Copy& copy) {
  for (std::size_t i = 0; i < copy.pumps; ++i) pump(copy);
  Countdown& finished = copy.finished;
  co_await finished;
  if (copy.error) std::rethrow_exception(copy.error);
}

Detached Transfers::pump(Copy& copy) {
  try {
    while (!copy.failed && copy.next_offset < copy.size_bytes) {
      // Going to the back of the queue for each slice lets other jobs' launches in between.
      if (copy.size_bytes > kBriefCopyBytes) co_await workers_.yield_to(Pool::kLaunch);
      const std::size_t offset = copy.next_offset.fetch_add(kSliceBytes);
      if (offset >= copy.size_bytes) break;
      Lender::Request request = lender_.take(1);
      const Lender::Loan loan = co_await request;
      std::exception_ptr failure;
      try {
        if (copy.is_upload) {
          upload_slice(copy, offset, loan[0]);
          continue;
        }
        co_await download_slice(copy, offset, loan[0]);
      } catch (...) {
        failure = std::current_exception();
      }
      if (failure) co_await let_slice_rest(copy, loan[0]);
      lender_.give_back(loan);
      if (failure) std::rethrow_exception(failure);
    }
  } catch (...) {
    if (!copy.failed.exchange(true)) copy.error = std::current_exception();
  }
  copy.finished.arrive();
}

// After a failure a copy may still be on its way, and must not land in the next borrower's bytes.
Async Transfers::let_slice_rest(Copy& copy, std::uint32_t slice) {
  try {
    events_[slice]->record(copy.stream);
    Completion::Until rested = completion_.until(events_[slice].get());
    co_await rested;
  } catch (const Error&) {
    co_return;  // The stream has faulted, and copies nothing more.
  }
}

void Transfers::upload_slice(Copy& copy, std::size_t offset, std::uint32_t slice) {
  std::memcpy(bytes_of(slice), copy.from + offset, copy.length_at(offset));
  device_.copy(copy.to + offset, bytes_of(slice), copy.length_at(offset), copy.stream);
  events_[slice]->record(copy.stream);
  completion_.watch(events_[slice].get(), Completion::Urgency::kLazy,
                    [this, slice](const auto& /*fault*/) { lender_.give_back({slice}); });
}

Async Transfers::download_slice(Copy& copy, std::size_t offset, std::uint32_t slice) {
  const std::size_t length = copy.length_at(offset);
  device_.copy(bytes_of(slice), copy.from + offset, length, copy.stream);
  events_[slice]->record(copy.stream);
  Completion::Until arrived = completion_.until(events_[slice].get());
  co_await arrived;
  if (length > kBriefCopyBytes) co_await workers_.become_worker();
  std::memcpy(copy.to + offset, bytes_of(slice), length);
}

}  // namespace launcher::runtime
