#include "ops/cuda/launch.hpp"

#include "device/cuda/check.hpp"
#include "kernels/points.hpp"
#include "launcher/error.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops::cuda {
namespace {

cudaFuncAttributes load(kernels::Kernel kernel) {
  cudaFuncAttributes attributes{};
  device::check(cudaFuncGetAttributes(&attributes, kernel), "loading a built-in kernel");
  return attributes;
}

std::vector<kernels::Kernel> kernels_for(DType dtype) {
  std::vector<kernels::Kernel> all{kernels::fill_kernel(dtype), kernels::random_kernel(dtype)};
  kernels::for_each_op(kernels::PlainUnaryOps{}, [&]<typename Op>(Op) {
    all.push_back(kernels::unary_kernel(Op::kName, dtype));
  });
  kernels::for_each_op(kernels::BinaryOps{}, [&]<typename Op>(Op) {
    all.push_back(kernels::binary_kernel(Op::kName, dtype));
    all.push_back(kernels::broadcast_kernel(Op::kName, dtype));
  });
  for (const DType to : kernels::kDTypes) all.push_back(kernels::cast_kernel(dtype, to));
  for (int work = 0; work <= static_cast<int>(kernels::PointWork::kLeast); ++work) {
    all.push_back(kernels::point_kernel(static_cast<kernels::PointWork>(work), dtype));
  }
  all.push_back(kernels::norm_kernel(dtype));
  all.push_back(kernels::row_product_kernel(dtype));
  all.push_back(kernels::exact_total_kernel(dtype));
  for (const bool variant : {false, true}) {
    all.push_back(kernels::exact_sum_kernel(dtype, variant));
    all.push_back(kernels::copy_kernel(dtype, variant));
    all.push_back(kernels::softmax_kernel(dtype, variant));
    for (const DType to : kernels::kDTypes) {
      all.push_back(kernels::reduce_kernel(kernels::Reducer::kSum, dtype, to, variant));
      all.push_back(kernels::reduce_kernel(kernels::Reducer::kMax, dtype, to, variant));
      all.push_back(kernels::reduce_kernel(kernels::Reducer::kMin, dtype, to, variant));
    }
  }
  std::erase(all, nullptr);
  return all;
}

}  // namespace

Launch::Launch(kernels::Kernel kernel, std::int64_t threads, int block_threads, std::size_t copies)
    : kernel_(kernel),
      block_threads_(static_cast<unsigned>(block_threads)),
      copies_(static_cast<unsigned>(copies)) {
  const std::int64_t blocks = divide_up(threads, block_threads);
  if (blocks > INT32_MAX) throw Error(ErrorCode::kUnsupported, "it is too large for one launch");
  blocks_ = static_cast<unsigned>(blocks);
  awaits_inputs_ = load(kernel).ptxVersion >= 90;
}

void Launch::enqueue(Stream stream, bool early, const void* args) const {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(blocks_, copies_),
                                  .blockDim = dim3(block_threads_),
                                  .dynamicSmemBytes = 0,
                                  .stream = stream,
                                  .attrs = &attribute,
                                  .numAttrs = early && awaits_inputs_ ? 1U : 0U};
  void* parameter = const_cast<void*>(args);
  device::check(cudaLaunchKernelExC(&config, kernel_, &parameter), "launching a kernel");
}

void preload() {
  load(kernels::delay_kernel());
  for (const DType dtype : kernels::kDTypes) {
    for (const kernels::Kernel kernel : kernels_for(dtype)) load(kernel);
  }
}

}  // namespace launcher::ops::cuda
