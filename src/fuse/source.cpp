#include "fuse/source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/kernels.hpp"
#include "ops/geometry.hpp"

namespace launcher::fuse {
namespace {

using Kind = Kernel::Node::Kind;

// Up to here every point can have a thread at once, and so a thread for each ends soonest.
constexpr std::int64_t kMaxScalarPoints = 1 << 16;
constexpr std::size_t kMaxLanes = 8;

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
      return "unsigned char";
    case DType::kFloat32:
      break;
  }
  return "float";
}

std::string struct_name(std::string_view op) {
  std::string name;
  bool starts_word = true;
  for (const char c : op) {
    if (c != '_') name += starts_word ? static_cast<char>(c - 'a' + 'A') : c;
    starts_word = c == '_';
  }
  return name;
}

// Operand k is at p<k>, and its element at a point is x<k>. A thread takes lanes_ points in a row.
class Writer {
 public:
  explicit Writer(const Kernel& kernel)
      : kernel_(kernel),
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
    line("#include \"kernels/fused.cuh\"");
    line("using namespace launcher::kernels;");
    line("using Index = {};", furthest() < INT32_MAX ? "unsigned" : "unsigned long long");
    line("struct Arguments {{");
    for (std::size_t k = 0; k < count_; ++k) line("  {}* p{};", type(k), k);
    for (std::size_t k = 0; k < kernel_.numbers.size(); ++k) line("  unsigned long long n{};", k);
    line("}};");
    write_arithmetic();
    write_entry();
    return {std::move(text_), (points_ + lanes_ - 1) / lanes_};
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  [[nodiscard]] std::string_view type(std::size_t k) const {
    return type_name(kernel_.operand(k).dtype);
  }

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
    const Shape& strides = kernel_.operand(k).strides;
    if (strides == dense_) return std::string(point);
    std::vector<std::string> terms;
    for (std::size_t d = 0; d < strides.size(); ++d) {
      if (strides[d] == 0) continue;
      const std::string wrap = d == 0 ? "" : fmt::format(" % {}U", kernel_.shape[d]);
      terms.push_back(fmt::format("{} / {}U{} * {}U", point, dense_[d], wrap, strides[d]));
    }
    return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " + "));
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

  [[nodiscard]] std::string expression(const Kernel::Node& node) const {
    switch (node.kind) {
      case Kind::kLoad:
        return fmt::format("x{}", node.inputs[0]);
      case Kind::kNumber:
        return fmt::format("number<{}>(a.n{})", type_name(node.dtype), node.inputs[0]);
      case Kind::kConvert:
        return fmt::format("convert<{}>(v{})", type_name(node.dtype), node.inputs[0]);
      case Kind::kApply:
        break;
    }
    return fmt::format("{}::apply(v{})", struct_name(node.op), fmt::join(node.inputs, ", v"));
  }

  void write_arithmetic() {
    std::string parameters;
    for (std::size_t k = 0; k < count_; ++k) {
      parameters += fmt::format(", {}{} x{}", type(k), k < kernel_.loads.size() ? "" : "&", k);
    }
    line("__device__ __forceinline__ void compute(const Arguments& a{}) {{", parameters);
    for (std::size_t i = 0; i < kernel_.nodes.size(); ++i) {
      const Kernel::Node& node = kernel_.nodes[i];
      line("  const {} v{} = {};", type_name(node.dtype), i, expression(node));
    }
    for (std::size_t i = 0; i < kernel_.results.size(); ++i) {
      line("  x{} = v{};", kernel_.loads.size() + i, kernel_.results[i]);
    }
    line("}}");
  }

  void write_entry() {
    line("extern \"C\" __global__ void __launch_bounds__({}) {}(const Arguments a) {{",
         kernels::kBlockSize, kEntry);
    line("  const Index first = (Index{{blockIdx.x}} * {} + threadIdx.x) * {};",
         kernels::kBlockSize, lanes_);
    line("  await_inputs();");
    if (lanes_ > 1) write_packs();
    // One point at a time: for a small kernel, for the last few points, or if unaligned.
    std::string elements;
    for (std::size_t k = 0; k < count_; ++k) {
      elements += fmt::format(", a.p{}[{}]", k, offset(k, "i"));
    }
    line("#pragma unroll 1");
    line("  for (Index i = first; i < first + {} && i < {}U; ++i) compute(a{});", lanes_, points_,
         elements);
    line("}}");
  }

  void write_move(std::size_t k) {
    const bool is_load = k < kernel_.loads.size();
    if (is_packed(k)) {
      line("    x{0}.{1}(a.p{0} + ({2}));", k, is_load ? "load" : "store", offset(k, "first"));
      return;
    }
    const std::string place =
        lanes_share_a_row()
            ? fmt::format("{} + lane * {}U", offset(k, "first"), kernel_.operand(k).strides.back())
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
      line("  Lanes<{}, {}> x{};", type(k), lanes_, k);
      if (is_packed(k)) aligned += fmt::format(" & x{0}.is_aligned(a.p{0})", k);
      elements += fmt::format(", x{}.at[lane]", k);
    }
    line("  if ((first + {} <= {}U){}) {{", lanes_, points_, aligned);
    for (std::size_t k = 0; k < kernel_.loads.size(); ++k) write_move(k);
    write_for_lanes(fmt::format("compute(a{})", elements));
    for (std::size_t k = kernel_.loads.size(); k < count_; ++k) write_move(k);
    line("    return;");
    line("  }}");
  }

  const Kernel& kernel_;
  std::int64_t points_;
  Shape dense_;
  std::size_t count_;
  std::int64_t lanes_ = 1;
  std::string text_;
};

}  // namespace

Source generate_source(const Kernel& kernel) { return Writer(kernel).write(); }

Arguments pack_arguments(const Kernel& kernel, const TaskContext& context) {
  Arguments arguments{};
  const std::size_t count = kernel.operand_count();
  for (std::size_t i = 0; i < count; ++i) {
    arguments[i] = reinterpret_cast<std::uintptr_t>(kernel.address(context, i));
  }
  std::ranges::copy(kernel.numbers, arguments.begin() + count);
  return arguments;
}

}  // namespace launcher::fuse
