#pragma once

#include "runtime/async.hpp"
#include "runtime/completion.hpp"
#include "runtime/pools.hpp"

namespace launcher::runtime {

/// Copies between pageable host memory and the device. The driver's own way blocks the caller and
/// uses one core; here several workers move the bytes through a bounded pool of pinned slices.
class Transfers {
 public:
  static constexpr std::size_t kSliceBytes = std::size_t{2} << 20U;
  static constexpr std::uint32_t kSlices = 32;

  Transfers(Workers& workers, Completion& completion);

  /// Ends when `from` has been read, and the copy is enqueued on `stream`. The stream should be
  /// idle, or slices that other jobs need wait behind its work.
  Async upload(void* to, const void* from, std::size_t size_bytes, Stream stream);
  /// Ends when `to` holds the bytes. The stream should be idle, as above.
  Async download(void* to, const void* from, std::size_t size_bytes, Stream stream);

 private:
  struct Copy;

  Async run(Copy& copy);
  Detached pump(Copy& copy);
  Async let_slice_rest(Copy& copy, std::uint32_t slice);
  void upload_slice(Copy& copy, std::size_t offset, std::uint32_t slice);
  Async download_slice(Copy& copy, std::size_t offset, std::uint32_t slice);
  [[nodiscard]] std::byte* bytes_of(std::uint32_t slice) const noexcept;

  Workers& workers_;
  Completion& completion_;
  device::Device& device_;
  Lender lender_;
  std::shared_ptr<void> memory_;
  std::vector<std::unique_ptr<device::Event>> events_;  // One a slice; its borrower's.
};

}  // namespace launcher::runtime
