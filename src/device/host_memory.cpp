#include "device/host_memory.hpp"

#include <unistd.h>

#include <fstream>
#include <string>

#include "device/device.hpp"

namespace launcher::device {

std::size_t total_host_bytes() noexcept {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::size_t available_host_bytes() {
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word;) {
    std::size_t kibibytes = 0;
    if (word == "MemAvailable:" && meminfo >> kibibytes) return kibibytes * 1024;
  }
  return total_host_bytes();
}

std::shared_ptr<void> allocate_pageable(std::size_t size_bytes) {
  constexpr std::size_t kWorthCheckingBytes = std::size_t{1} << 30U;
  if (size_bytes >= kWorthCheckingBytes) {
    const std::size_t available = available_host_bytes();
    if (size_bytes > available) throw out_of_memory("host", size_bytes, available);
  }
  return allocate_host(size_bytes);
}

}  // namespace launcher::device
