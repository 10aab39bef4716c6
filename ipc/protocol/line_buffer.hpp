#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// Cuts a stream of bytes into lines. Blank lines are left out.
class LineBuffer {
 public:
  enum class Loss : std::uint8_t { kNone, kTooLong, kNoMemory };

  struct Line {
    /// Without the line break. Empty if the line is lost.
    std::string text;
    /// Reported at once. The rest of that line is dropped as it arrives.
    Loss loss = Loss::kNone;
    /// The descriptor that came with the line, if any.
    Descriptor attached;
  };

  explicit LineBuffer(std::size_t max_line_bytes) : max_line_bytes_(max_line_bytes) {}

  /// `attached` goes with the line that has the last of the bytes: a read from a socket ends with
  /// the message that carried a descriptor.
  void append(std::string_view bytes, Descriptor attached = {});
  /// Ends a last line that has no line break.
  void finish() { append("\n"); }

  [[nodiscard]] bool has_line() const noexcept { return !lines_.empty(); }
  std::optional<Line> take();
  /// For a buffer with no limit that has_line(). Throws std::bad_alloc if that line is lost.
  std::string take_text();

 private:
  void extend(std::string_view piece);
  void drop(Loss loss);

  std::size_t max_line_bytes_;
  std::deque<Line> lines_;
  std::string partial_;
  Descriptor attached_;
  bool dropping_ = false;
};

}  // namespace launcher::ipc
