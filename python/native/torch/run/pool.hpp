#pragma once

#include <c10/core/Storage.h>
#include <c10/core/Stream.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace launcher::pytorch {

/// The memory that one function's programs share, so that it follows the largest of them and not
/// their count. A storage is lent for as long as anything holds it. Any thread may call it.
///
/// A replay holds its addresses, so storages are kept, and with many programs grow in few steps.
class Pool {
 public:
  enum class Use : std::uint8_t {
    kWork,   ///< For the time of one call.
    kFrame,  ///< Until the call's backward pass.
  };

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// At least that many bytes, ready for the caller's current stream.
  c10::Storage lend(Use use, c10::Device device, std::int64_t size_bytes, const void* borrower);
  /// For a borrower that needs no more than that for work from now on. Frees what none needs.
  void lower(const void* borrower, std::int64_t size_bytes);
  void forget(const void* borrower);
  /// How many frames the borrower has now.
  [[nodiscard]] std::size_t frames_of(const void* borrower) const;
  [[nodiscard]] bool holds(const c10::Storage& storage) const;
  [[nodiscard]] std::size_t size_bytes() const;

 private:
  struct Entry {
    /// Waits for its last use, unless PyTorch's allocator orders the next one after that.
    void release() noexcept;

    c10::Storage storage;
    Use use = Use::kWork;
    const void* borrower = nullptr;
    /// Where it was allocated, and where it was last used. Absent on the CPU.
    std::optional<c10::Stream> home;
    std::optional<c10::Stream> last;
  };

  mutable std::mutex mutex_;
  // The rest is under mutex_.
  std::vector<Entry> entries_;
  /// The most work memory that each has asked for.
  std::unordered_map<const void*, std::int64_t> needs_;
};

}  // namespace launcher::pytorch
