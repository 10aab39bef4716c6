#include "ipc/protocol/line_buffer.hpp"

#include <new>
#include <utility>

namespace launcher::ipc {

void LineBuffer::append(std::string_view bytes, Descriptor attached) {
  while (!bytes.empty()) {
    const std::size_t end = bytes.find('\n');
    const std::string_view piece = bytes.substr(0, end);
    if (!dropping_) extend(piece);
    const bool is_last = piece.size() + 1 >= bytes.size();
    if (is_last && attached) std::swap(attached_, attached);
    if (end == std::string_view::npos) return;

    std::string text = std::exchange(partial_, {});
    Descriptor descriptor = std::move(attached_);
    if (text.find_first_not_of(" \t\r") != std::string::npos) {
      lines_.push_back({.text = std::move(text), .attached = std::move(descriptor)});
    }
    dropping_ = false;
    bytes.remove_prefix(end + 1);
  }
}

void LineBuffer::extend(std::string_view piece) {
  if (partial_.size() + piece.size() > max_line_bytes_) {
    drop(Loss::kTooLong);
    return;
  }
  try {
    partial_ += piece;
  } catch (const std::bad_alloc&) {
    drop(Loss::kNoMemory);
  }
}

void LineBuffer::drop(Loss loss) {
  dropping_ = true;
  std::string().swap(partial_);
  lines_.push_back({.loss = loss});
}

std::optional<LineBuffer::Line> LineBuffer::take() {
  if (lines_.empty()) return std::nullopt;
  Line line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

std::string LineBuffer::take_text() {
  std::optional<Line> line = take();
  if (!line || line->loss != Loss::kNone) throw std::bad_alloc();
  return std::move(line->text);
}

}  // namespace launcher::ipc
