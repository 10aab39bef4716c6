// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So it is asked for
// out' = b' a': its first matrix is our second.
#include "ops/cuda/blas.hpp"

#include <fmt/core.h>

#include "device/cuda/cuda_device.hpp"
#include "ops/cuda/toolkit.hpp"

namespace launcher::ops::cuda {
namespace {

struct Api {
  SharedLibrary library = open_toolkit_library("cublasLt");
  LAUNCHER_IMPORT(cublasLtCreate);
  LAUNCHER_IMPORT(cublasLtDestroy);
  LAUNCHER_IMPORT(cublasLtGetStatusString);
  LAUNCHER_IMPORT(cublasLtMatmul);
  LAUNCHER_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  LAUNCHER_IMPORT(cublasLtMatmulDescCreate);
  LAUNCHER_IMPORT(cublasLtMatmulDescDestroy);
  LAUNCHER_IMPORT(cublasLtMatmulDescSetAttribute);
  LAUNCHER_IMPORT(cublasLtMatmulPreferenceCreate);
  LAUNCHER_IMPORT(cublasLtMatmulPreferenceDestroy);
  LAUNCHER_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  LAUNCHER_IMPORT(cublasLtMatrixLayoutCreate);
  LAUNCHER_IMPORT(cublasLtMatrixLayoutDestroy);
  LAUNCHER_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // cuBLAS does not tell a dead context from its own failures, but the runtime does.
  device::check(cudaGetLastError(), doing);
  throw Error(
      status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOutOfMemory : ErrorCode::kDeviceError,
      fmt::format("cuBLAS failed while {}: {}", doing, api().cublasLtGetStatusString(status)));
}

template <typename Handle, typename Create, typename... Args>
BlasObject<Handle> make(Create create, cublasStatus_t (*destroy)(Handle), Args... args) {
  Handle handle = nullptr;
  check(create(&handle, args...), "setting up a matmul");
  return {handle, destroy};
}

template <typename T>
void set(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t name, T value) {
  check(api().cublasLtMatmulDescSetAttribute(description, name, static_cast<const void*>(&value),
                                             sizeof(value)),
        "describing a matmul");
}

template <typename T>
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check(api().cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof(value)),
        "describing a matmul");
}

template <typename T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check(api().cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(value)),
        "describing a matmul");
}

cudaDataType data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat64 ? CUDA_R_64F : CUDA_R_32F;
}

BlasObject<cublasLtMatrixLayout_t> matrix(DType dtype, std::int64_t rows, std::int64_t columns,
                                          bool transposed) {
  if (transposed) std::swap(rows, columns);
  return make(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy, data_type(dtype),
              static_cast<std::uint64_t>(columns), static_cast<std::uint64_t>(rows), columns);
}

void* stand_in(std::uintptr_t alignment) {
  return reinterpret_cast<void*>(alignment);  // NOLINT(performance-no-int-to-ptr): never followed.
}

const void* scalar(DType dtype, bool one) {
  static constexpr std::array<float, 2> kFloats{0, 1};
  static constexpr std::array<double, 2> kDoubles{0, 1};
  if (dtype == DType::kFloat64) return &kDoubles[one ? 1 : 0];
  return &kFloats[one ? 1 : 0];
}

}  // namespace

BlasHandle::BlasHandle() : handle_(make(api().cublasLtCreate, api().cublasLtDestroy)) {}

void BlasHandle::preload(const std::function<void(Stream)>& launch) const {
  const device::RecordingScript script{
      .node_count = 1,
      .parents = [](std::size_t /*node*/) { return std::span<const std::uint32_t>(); },
      .enqueue = [&](std::size_t /*node*/, Stream stream, bool /*early*/) { launch(stream); }};
  const std::scoped_lock lock(mutex_);
  try {
    device::record_on_cuda(script, stream_.get(), false);
  } catch (const Error& error) {
    // Another thread can break a capture. The first launch then does the loading.
    if (error.code() == ErrorCode::kDeviceLost) throw;
  }
}

Gemm::Gemm(std::shared_ptr<const BlasHandle> handle, MatmulLayout layout)
    : handle_(std::move(handle)),
      layout_(std::move(layout)),
      a_(matrix(layout_.dtype, layout_.m, layout_.k, layout_.transpose_a)),
      b_(matrix(layout_.dtype, layout_.k, layout_.n, layout_.transpose_b)),
      out_(matrix(layout_.dtype, layout_.m, layout_.n, false)),
      without_bias_(describe(Addend::kNothing, nullptr)) {
  const auto [count, a_stride, b_stride] = layout_.batch.front();
  if (count == 1) return;
  if (count > INT32_MAX)
    throw Error(ErrorCode::kUnsupported, "it has too many matrices for cuBLAS");
  for (const auto& [stack, stride] : {std::pair(a_.get(), a_stride), std::pair(b_.get(), b_stride),
                                      std::pair(out_.get(), layout_.m * layout_.n)}) {
    set(stack, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(count));
    set(stack, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
  }
}

BlasObject<cublasLtMatmulDesc_t> Gemm::describe(Addend addend, const void* bias) const {
  const bool doubles = layout_.dtype == DType::kFloat64;
  auto description =
      make(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy,
           doubles ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, doubles ? CUDA_R_64F : CUDA_R_32F);
  if (layout_.transpose_b) set(description.get(), CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (layout_.transpose_a) set(description.get(), CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
  if (addend == Addend::kBiasRow) {
    set(description.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(description.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return description;
}

std::optional<Gemm::Algorithm> Gemm::choose(Addend addend, std::uint32_t alignment,
                                            std::size_t max_workspace_bytes) const {
  const auto wishes =
      make(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy);
  set(wishes.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{max_workspace_bytes});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(wishes.get(), name, alignment);
  }
  if (size_of(layout_.dtype) == 2) {
    // The other schemes round the partial sums of a split product to the half type.
    set(wishes.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  // Until something runs, only the alignment of an address matters.
  void* workspace = stand_in(256);
  void* anywhere = stand_in(alignment);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = api().cublasLtMatmulAlgoGetHeuristic(
      handle_->get(), describe(addend, anywhere).get(), b_.get(), a_.get(), out_.get(), out_.get(),
      wishes.get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  check(status, "choosing a matmul's algorithm");
  if (found == 0) return std::nullopt;
  const Algorithm algorithm{addend, best.algo, best.workspaceSize};
  handle_->preload([&](Stream stream) {
    launch(algorithm, {anywhere, anywhere, anywhere, anywhere, workspace}, stream);
  });
  return algorithm;
}

void Gemm::launch(const Algorithm& algorithm, const Addresses& at, Stream stream) const {
  const auto run = [&](cublasLtMatmulDesc_t description) {
    check(api().cublasLtMatmul(handle_->get(), description, scalar(layout_.dtype, true), at.b,
                               b_.get(), at.a, a_.get(),
                               scalar(layout_.dtype, algorithm.addend == Addend::kOutput), at.out,
                               out_.get(), at.out, out_.get(), &algorithm.algorithm,
                               algorithm.workspace_bytes == 0 ? nullptr : at.workspace,
                               algorithm.workspace_bytes, stream),
          "launching a matmul");
  };
  // The description holds the bias's address, so launches that have one cannot share it.
  run(algorithm.addend == Addend::kBiasRow ? describe(Addend::kBiasRow, at.bias).get()
                                           : without_bias_.get());
}

}  // namespace launcher::ops::cuda
