#pragma once

#include <cublasLt.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "device/cuda/handle.hpp"
#include "ops/geometry.hpp"

namespace launcher::ops::cuda {

/// A cuBLASLt object with the function that destroys it.
template <typename Handle>
using BlasObject = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

/// The device's cuBLASLt handle. It holds no stream or workspace, so all threads share it.
class BlasHandle {
 public:
  BlasHandle();
  [[nodiscard]] cublasLtHandle_t get() const noexcept { return handle_.get(); }

  /// Loads the kernels that `launch` uses, by capturing it, and runs none of them. Left to a first
  /// launch, loading would make that job wait for other jobs' kernels.
  void preload(const std::function<void(Stream)>& launch) const;

 private:
  BlasObject<cublasLtHandle_t> handle_;
  mutable std::mutex mutex_;
  device::StreamHandle stream_ = device::create_stream_handle();  // Under mutex_.
};

/// The products of the first dimension of a batch, on cuBLASLt. Any number of threads may launch it
/// at once.
class Gemm {
 public:
  /// What is added to the product.
  enum class Addend : std::uint8_t { kNothing, kBiasRow, kOutput };
  struct Algorithm {
    Addend addend;
    cublasLtMatmulAlgo_t algorithm;
    std::size_t workspace_bytes;
  };
  struct Addresses {
    const void* a;
    const void* b;
    const void* bias;
    void* out;
    void* workspace;
  };

  Gemm(std::shared_ptr<const BlasHandle> handle, MatmulLayout layout);

  /// The best algorithm for addresses that are multiples of `alignment`, if there is any, loaded.
  [[nodiscard]] std::optional<Algorithm> choose(Addend addend, std::uint32_t alignment,
                                                std::size_t max_workspace_bytes) const;
  void launch(const Algorithm& algorithm, const Addresses& at, Stream stream) const;

 private:
  [[nodiscard]] BlasObject<cublasLtMatmulDesc_t> describe(Addend addend, const void* bias) const;

  std::shared_ptr<const BlasHandle> handle_;
  MatmulLayout layout_;
  BlasObject<cublasLtMatrixLayout_t> a_;
  BlasObject<cublasLtMatrixLayout_t> b_;
  BlasObject<cublasLtMatrixLayout_t> out_;
  BlasObject<cublasLtMatmulDesc_t> without_bias_;
};

}  // namespace launcher::ops::cuda
