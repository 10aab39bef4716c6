#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

namespace launcher {

/// The bytes of a cudaIpcMemHandle_t or a cudaIpcEventHandle_t.
using IpcHandle = std::array<std::byte, 64>;

namespace device {
class Event;
}

/// A CUDA event that another process records. Copies are cheap; none may outlive its launcher.
class SharedEvent {
 public:
  explicit SharedEvent(std::shared_ptr<device::Event> event) noexcept : event_(std::move(event)) {}

  /// For the launcher's own use.
  [[nodiscard]] const std::shared_ptr<device::Event>& get() const noexcept { return event_; }

 private:
  std::shared_ptr<device::Event> event_;
};

}  // namespace launcher
