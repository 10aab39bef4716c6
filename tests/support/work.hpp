#pragma once

// Work that a test can put on a stream of either device.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "device/device.hpp"
#include "support/devices.hpp"

namespace launcher::testing {

/// `*out = mix(*a, *b, salt)`: a value that depends on its inputs and their order.
std::int32_t mix(std::int32_t a, std::int32_t b, std::int32_t salt);
void enqueue_mix(Stream stream, std::int32_t* out, const std::int32_t* a, const std::int32_t* b,
                 std::int32_t salt);

/// A word that the host and the device can both raise and await. Every wait gives up after some
/// seconds, and is then counted.
class Flag {
 public:
  Flag(std::int32_t* word, std::int32_t* timeouts) : word_(word), timeouts_(timeouts) {}

  void raise() const;
  [[nodiscard]] bool is_raised() const;
  [[nodiscard]] bool await() const;
  void enqueue_raise(Stream stream) const;
  /// Holds the stream until the flag is raised.
  void enqueue_await(Stream stream) const;

 private:
  std::int32_t* word_;
  std::int32_t* timeouts_;
};

/// Whether `condition` came to hold within some seconds.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

/// A test on each device, with that device at hand as the caller's own. It fails if a wait on one
/// of its flags gave up.
class DeviceWork : public OnEachDevice {
 protected:
  void SetUp() override;
  void TearDown() override;

  device::Device& device() { return *device_; }
  Flag flag();
  /// Zeroed words of pinned memory, which both sides can reach.
  std::int32_t* words(std::size_t count);
  /// A stream that lasts as long as the test.
  Stream stream();
  /// Waits for the stream, or fails the test.
  void synchronize(Stream stream);

 private:
  std::unique_ptr<device::Device> device_;
  std::optional<device::Device::Scope> scope_;
  std::shared_ptr<void> memory_;
  std::size_t used_words_ = 0;
  std::int32_t* timeouts_ = nullptr;
  std::vector<std::unique_ptr<device::OwnedStream>> streams_;
};

}  // namespace launcher::testing
