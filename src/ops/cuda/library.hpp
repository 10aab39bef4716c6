#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "ops/kernel/module.hpp"

namespace launcher::ops::cuda {

/// A kernel that is loaded on a device, and what it allows there.
struct LoadedKernel {
  cudaKernel_t handle = nullptr;
  std::vector<std::size_t> parameter_bytes;
  int max_block_threads = 0;
  std::size_t max_shared_bytes = 0;
  /// As in C++. Empty for an `extern "C"` kernel that came compiled.
  std::vector<std::string> parameter_types;
};

/// 90 for sm_90.
int architecture_of(int ordinal);

/// A user's module, compiled if need be, in the driver's hands.
class Library {
 public:
  /// CUDA C++ is compiled for `entry` alone. Throws kCompileFailed, or kInvalidDag if the driver
  /// refuses the image.
  Library(const KernelCode& code, const std::string& entry, int ordinal);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() = default;

  /// Loads a kernel on the device, by its symbol or its C++ name. It is valid while the library
  /// lives. Throws kInvalidDag, with the nearest name. One thread at a time may call it.
  LoadedKernel load(const std::string& entry);

 private:
  struct Unload {
    void operator()(cudaLibrary_t library) const noexcept;
  };

  cudaKernel_t find(const std::string& entry);
  void check_image(cudaError_t status);

  std::string name_;
  int ordinal_;
  std::string compiled_symbol_;
  std::vector<std::string> compiled_types_;
  // The driver may compile PTX as late as a kernel's load, and writes its complaints here.
  std::string jit_log_;
  std::vector<cudaJitOption> jit_options_;
  std::vector<void*> jit_values_;
  std::unique_ptr<std::remove_pointer_t<cudaLibrary_t>, Unload> handle_;
};

}  // namespace launcher::ops::cuda
