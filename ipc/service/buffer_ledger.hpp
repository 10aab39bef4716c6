#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace launcher::ipc {

/// Which named buffers each serving process had and why it ended, so that a later one can say what
/// became of a name. It lies in shared memory and is right even after a kill. When it is crowded it
/// forgets the oldest. Processes count from 0. One thread at a time may use it.
class BufferLedger {
 public:
  void add(std::string_view name, int process) noexcept;
  void remove(std::string_view name) noexcept;
  /// Only the first cause of each process is kept.
  void note_end(int process, std::string_view cause) noexcept;

  /// Why the buffer is gone, if a process before this one had it.
  [[nodiscard]] std::optional<std::string> why_lost(std::string_view name, int process) const;

 private:
  struct Entry {
    std::size_t hash = 0;  // 0 if the entry is free.
    int process = 0;
  };
  struct End {
    int process = -1;
    std::array<char, 512> cause{};
  };
  /// A name may be in any entry of one bucket.
  using Bucket = std::array<Entry, 16>;

  std::array<Bucket, 2048> buckets_{};
  std::array<End, 32> ends_{};
};

}  // namespace launcher::ipc
