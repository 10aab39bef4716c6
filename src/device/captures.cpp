#include "device/captures.hpp"

#include "launcher/capture.hpp"

namespace launcher {

std::shared_mutex& device::capture_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

NoCaptures::NoCaptures() { device::capture_mutex().lock(); }

NoCaptures::~NoCaptures() { device::capture_mutex().unlock(); }

}  // namespace launcher
