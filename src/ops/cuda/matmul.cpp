#include <algorithm>

#include "ops/cuda/blas.hpp"
#include "ops/cuda/elementwise.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops::cuda {
namespace {

using Addend = Gemm::Addend;

// What cuBLAS recommends for Hopper. Most algorithms ask for none of it.
constexpr std::size_t kMaxWorkspaceBytes = std::size_t{32} << 20U;
constexpr std::uint32_t kFastAlignment = 16;
constexpr std::size_t kScratchAlignment = 256;

// Writes the bias, broadcast, to the output: adding minus zero changes no value.
BinaryLaunch spread(const TensorType& bias, const MatmulLayout& layout) {
  return {"add", binary_layout(bias, -0.0, layout.output)};
}

// A product over no terms, which cuBLAS refuses: the result is the bias, or zeros.
PreparedOp empty_product(const MatmulLayout& layout) {
  if (!layout.bias) {
    return {[type = layout.output](const TaskContext& context) {
      enqueue_contents(Fill{}, type, context.out(), context.stream);
    }};
  }
  return {[launch = spread(*layout.bias, layout)](const TaskContext& context) {
    launch(context, {context.in(2), nullptr}, context.out());
  }};
}

class Matmul {
 public:
  Matmul(const MatmulLayout& layout, PrepareContext& context)
      : layout_(layout), gemm_(context.shared<BlasHandle>(), layout) {
    const Addend general = layout.bias ? Addend::kOutput : Addend::kNothing;
    if (layout.bias) {
      spread_bias_ = spread(*layout.bias, layout);
      const bool is_row =
          layout.bias->shape == Shape{layout.n} || layout.bias->shape == Shape{1, layout.n};
      if (is_row && layout.products() == 1 && layout.output.shape.back() == layout.n) {
        aligned_ = gemm_.choose(Addend::kBiasRow, kFastAlignment, kMaxWorkspaceBytes);
      }
    }
    if (!aligned_) aligned_ = gemm_.choose(general, kFastAlignment, kMaxWorkspaceBytes);
    if (!aligned_) {
      throw Error(ErrorCode::kUnsupported, "cuBLAS has no algorithm for this matmul on this GPU");
    }
    const std::size_t workspace_bytes = aligned_->workspace_bytes;
    unaligned_ =
        gemm_.choose(general, static_cast<std::uint32_t>(size_of(layout.dtype)), workspace_bytes);

    scratch_bytes_ = workspace_bytes;
    if (layout.in_place) {
      result_offset_ =
          (workspace_bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
      scratch_bytes_ = result_offset_ + layout.output.size_bytes();
      count_ = static_cast<std::int64_t>(layout.output.elements());
      copy_result_.emplace(kernels::cast_kernel(layout.dtype, layout.dtype),
                           divide_up(count_, pack_size(layout.dtype)));
    }
  }

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

  void launch(const TaskContext& context) const {
    const Gemm::Addresses at{.a = context.in(0),
                             .b = context.in(1),
                             .bias = spread_bias_ ? context.in(2) : nullptr,
                             .out = copy_result_
                                        ? static_cast<std::byte*>(context.scratch) + result_offset_
                                        : context.out(),
                             .workspace = context.scratch};
    const std::optional<Gemm::Algorithm>& algorithm = is_aligned(at) ? aligned_ : unaligned_;
    if (!algorithm) {
      throw Error(ErrorCode::kUnsupported,
                  "cuBLAS can do this matmul only on buffers that are aligned to 16 bytes");
    }
    if (spread_bias_ && algorithm->addend == Addend::kOutput) {
      (*spread_bias_)(context, {at.bias, nullptr}, at.out);
    }
    // cuBLAS takes one dimension of a batch.
    const auto size = static_cast<std::int64_t>(size_of(layout_.dtype));
    for (std::int64_t first = 0; first < layout_.products(); first += layout_.batch[0].extent) {
      const auto [in_a, in_b] = layout_.offsets(first);
      Gemm::Addresses part = at;
      part.a = static_cast<const std::byte*>(at.a) + in_a * size;
      part.b = static_cast<const std::byte*>(at.b) + in_b * size;
      part.out = static_cast<std::byte*>(at.out) + first * layout_.m * layout_.n * size;
      gemm_.launch(*algorithm, part, context.stream);
    }
    if (copy_result_) (*copy_result_)(context, kernels::UnaryArgs{at.out, context.out(), count_});
  }

 private:
  [[nodiscard]] bool is_aligned(const Gemm::Addresses& at) const {
    const auto is_whole = [&](std::int64_t elements) {
      return static_cast<std::size_t>(elements) * size_of(layout_.dtype) % kFastAlignment == 0;
    };
    const auto keeps_alignment = [&](const MatmulLayout::Dimension& dimension) {
      return is_whole(dimension.a_stride) && is_whole(dimension.b_stride) &&
             is_whole(layout_.m * layout_.n);
    };
    if (layout_.products() > 1 && !std::ranges::all_of(layout_.batch, keeps_alignment))
      return false;
    const auto bits = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
    return (bits(at.a) | bits(at.b) | bits(at.bias) | bits(at.out)) % kFastAlignment == 0;
  }

  MatmulLayout layout_;
  Gemm gemm_;
  // Addresses are known only at launch, so there is an algorithm for either case.
  std::optional<Gemm::Algorithm> aligned_;
  std::optional<Gemm::Algorithm> unaligned_;
  std::optional<BinaryLaunch> spread_bias_;
  // In place, the result goes to scratch, behind the workspace, and is copied from there.
  std::optional<Launch> copy_result_;
  std::int64_t count_ = 0;
  std::size_t result_offset_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace

PreparedOp matmul(const MatmulLayout& layout, PrepareContext& context) {
  if (layout.k == 0) return empty_product(layout);
  auto product = std::make_shared<const Matmul>(layout, context);
  return {[product](const TaskContext& task) { product->launch(task); }, product->scratch_bytes()};
}

}  // namespace launcher::ops::cuda
