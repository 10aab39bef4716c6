#include "codegen/source.hpp"

#include <algorithm>

#include "codegen/text.hpp"
#include "kernels/kernels.hpp"
#include "ops/geometry.hpp"

namespace launcher::codegen {

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return "double";
    case DType::kFloat16:
      return "Float16";
    case DType::kBFloat16:
      return "BFloat16";
    case DType::kInt32:
      return "int";
    case DType::kInt64:
      return "long long";
    case DType::kUInt8:
    case DType::kBool:
      return "unsigned char";
    case DType::kInt8:
      return "signed char";
    case DType::kInt16:
      return "short";
    case DType::kUInt16:
      return "unsigned short";
    case DType::kUInt32:
      return "unsigned";
    case DType::kFloat32:
      break;
  }
  return "float";
}

namespace {

// Up to here every point can have a thread at once, and so a thread for each ends soonest.
constexpr std::int64_t kMaxScalarPoints = 1 << 16;
constexpr std::size_t kMaxLanes = 8;

// For a kernel with neither products nor rows. A thread takes lanes_ points in a row.
class Writer : Text {
 public:
  Writer(const Kernel& kernel, std::size_t copies)
      : Text(kernel, copies),
        kernel_(kernel),
        points_(kernel.points()),
        dense_(ops::dense_strides(kernel.shape)),
        count_(kernel.operand_count()) {
    std::size_t lanes = points_ <= kMaxScalarPoints ? 1 : kMaxLanes;
    for (std::size_t k = 0; k < count_; ++k) {
      lanes = std::min(lanes, kernels::kPackBytes / size_of(kernel.operand(k).dtype));
    }
    lanes_ = static_cast<std::int64_t>(lanes);
  }

  Source write() && {
    const std::string_view index = furthest() < INT32_MAX ? "unsigned" : "unsigned long long";
    line("using Index = {};", index);
    begin("fused.cuh", "Index points");
    write_arithmetic();
    write_entry();
    return finish((points_ + lanes_ - 1) / lanes_, kernels::kBlockSize, points_);
  }

 private:
  [[nodiscard]] std::int64_t furthest() const {
    std::int64_t most = points_;
    for (std::size_t k = 0; k < count_; ++k) {
      std::int64_t reach = 0;
      for (std::size_t d = 0; d < dense_.size(); ++d) {
        reach += kernel_.operand(k).strides[d] * (kernel_.shape[d] - 1);
      }
      most = std::max(most, reach);
    }
    return most;
  }

  // An expression for where operand k's element is at `point`.
  [[nodiscard]] std::string offset(std::size_t k, std::string_view point) const {
    return Text::offset(k, point, 0, dense_.size());
  }

  // These two are arguments of compute().
  [[nodiscard]] std::string element(std::size_t k, std::string_view point) const {
    return fmt::format(", a.p{}[{}]", k, offset(k, point));
  }

  [[nodiscard]] std::string counts(std::string_view point) const {
    std::string all;
    for (const Shape& strides : kernel_.counts)
      all += ", " + Text::offset(strides, point, 0, dense_.size());
    return all;
  }

  [[nodiscard]] bool lanes_share_a_row() const { return kernel_.shape.back() % lanes_ == 0; }

  // Whether each thread's elements are neighbours, and aligned if the first thread's are.
  [[nodiscard]] bool is_packed(std::size_t k) const {
    const Shape& strides = kernel_.operand(k).strides;
    return strides == dense_ ||
           (lanes_share_a_row() && strides.back() == 1 &&
            std::all_of(strides.begin(), strides.end() - 1,
                        [&](std::int64_t stride) { return stride % lanes_ == 0; }));
  }

  void write_entry() {
    begin_entry(kernels::kBlockSize);
    line("  const Index first = (Index{{blockIdx.x}} * {} + threadIdx.x) * {};",
         kernels::kBlockSize, lanes_);
    line("  await_inputs();");
    if (lanes_ > 1) write_packs();
    // One point at a time: for a small kernel, for the last few points, or if unaligned.
    std::string elements;
    for (std::size_t k = 0; k < count_; ++k) elements += element(k, "i");
    elements += counts("i");
    line("#pragma unroll 1");
    line("  for (Index i = first; i < first + {} && i < a.points; ++i) compute(a{});", lanes_,
         elements);
    line("}}");
  }

  void write_move(std::size_t k) {
    if (kernel_.operand(k).shift) return;
    const bool is_load = k < kernel_.loads.size();
    if (is_packed(k)) {
      line("    x{0}.{1}(a.p{0} + ({2}));", k, is_load ? "load" : "store", offset(k, "first"));
      return;
    }
    const std::string place = lanes_share_a_row()
                                  ? fmt::format("{} + lane * {}", offset(k, "first"),
                                                size(kernel_.operand(k).strides.back()))
                                  : offset(k, "(first + lane)");
    const std::string memory = fmt::format("a.p{}[{}]", k, place);
    const std::string lane = fmt::format("x{}.at[lane]", k);
    write_for_lanes(fmt::format("{} = {}", is_load ? lane : memory, is_load ? memory : lane));
  }

  void write_for_lanes(const std::string& statement) {
    line("#pragma unroll");
    line("    for (Index lane = 0; lane < {}; ++lane) {};", lanes_, statement);
  }

  void write_packs() {
    std::string aligned;
    std::string elements;
    for (std::size_t k = 0; k < count_; ++k) {
      if (kernel_.operand(k).shift) {
        elements += element(k, "(first + lane)");
        continue;
      }
      line("  Lanes<{}, {}> x{};", type(k), lanes_, k);
      if (is_packed(k)) aligned += fmt::format(" & x{0}.is_aligned(a.p{0})", k);
      elements += fmt::format(", x{}.at[lane]", k);
    }
    line("  if ((first + {} <= a.points){}) {{", lanes_, aligned);
    for (std::size_t k = 0; k < kernel_.loads.size(); ++k) write_move(k);
    write_for_lanes(fmt::format("compute(a{}{})", elements, counts("(first + lane)")));
    for (std::size_t k = kernel_.loads.size(); k < count_; ++k) write_move(k);
    line("    return;");
    line("  }}");
  }

  const Kernel& kernel_;
  std::int64_t points_;
  Shape dense_;
  std::size_t count_;
  std::int64_t lanes_ = 1;
};

}  // namespace

Source generate_source(const Kernel& kernel, std::size_t copies, int architecture) {
  if (kernel.reduced_dimensions != 0) return generate_rows(kernel, copies, architecture >= kHopper);
  if (!kernel.products) return Writer(kernel, copies).write();
  const ProductShape shape(kernel, copies, architecture >= kAmpere);
  return generate_product(kernel, shape, best_tiling(shape));
}

void pack_arguments(std::span<const Kernel> kernels, const Measures& measures,
                    const TaskContext& context, Arguments& arguments) {
  auto* next = arguments.begin();
  for (std::size_t earlier = 0; earlier < kernels.size(); ++earlier) {
    const Kernel& kernel = kernels[earlier];
    for (std::size_t i = 0; i < kernel.operand_count(); ++i) {
      *next++ = reinterpret_cast<std::uintptr_t>(kernel.address(context, earlier, i));
    }
    std::ranges::copy(kernel.numbers, next);
    if (kernel.alarm)
      next[*kernel.alarm] = reinterpret_cast<std::uintptr_t>(context.addresses.back());
    next += kernel.numbers.size();
    *next++ = measures.extent;
    std::ranges::copy(std::as_bytes(std::span(measures.sizes)), reinterpret_cast<std::byte*>(next));
    next += (measures.sizes.size() + 1) / 2;
  }
}

std::size_t words_before_sizes(const Kernel& kernel) {
  return kernel.operand_count() + kernel.numbers.size() + 1;
}

std::size_t most_in_one_launch(const Kernel& kernel) {
  return std::tuple_size_v<Arguments> / words_before_sizes(kernel);
}

}  // namespace launcher::codegen
