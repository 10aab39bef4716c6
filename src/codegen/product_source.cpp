// The description of a kernel with products, for kernels/product.cuh.
#include <array>

#include "codegen/source.hpp"
#include "codegen/text.hpp"

namespace launcher::codegen {
namespace {

constexpr int kThreads = 256;
constexpr std::string_view kPoint =
    "const Arguments& a, unsigned batch, unsigned row, unsigned column";
constexpr std::string_view kLine = "const Arguments& a, unsigned batch, unsigned line";

class Writer {
 public:
  Writer(const Kernel& kernel, const ProductShape& shape)
      : kernel_(kernel),
        products_(kernel.products.value()),
        shape_(shape),
        rows_end_(products_.batch_dimensions + products_.row_dimensions),
        text_(kernel, shape.copies) {}

  Source write(const Tiling& tiling) && {
    text_.begin("product.cuh", "unsigned rows");
    text_.write_arithmetic();
    text_.line("struct P {{");
    text_.line("  using Arguments = ::Arguments;");
    text_.line("  using Element = {};", text_.type(0));
    text_.line("  static constexpr unsigned kDepth = {}, kWidth = {};", shape_.depth,
               shape_.columns);
    text_.line("  static constexpr int kProducts = {}, kRows = {}, kColumns = {};", shape_.products,
               tiling.rows, tiling.columns);
    text_.line("  static constexpr int kRowThreads = {}, kColumnThreads = {}, kDepthThreads = {};",
               tiling.row_threads, tiling.column_threads, tiling.depth_threads);
    text_.line("  static constexpr int kColumnLanes = {}, kRoundsAtOnce = {};", tiling.column_lanes,
               tiling.rounds_at_once);
    text_.line(
        "  static constexpr bool kIsBatched = {}, kFetchesEarly = {}, kUsesTensorCores = {};",
        shape_.batches > 1, shape_.fetches_early, shape_.uses_tensor_cores);
    text_.line("  static constexpr bool kStoresByColumn = {};", stores_by_column());
    write_factors();
    write_epilogue();
    text_.line("}};");
    text_.begin_entry(kThreads, 2);
    text_.line("  run_product<P>(a);");
    text_.line("}}");
    return text_.finish(tiling.blocks(shape_) * kThreads, kThreads, shape_.rows);
  }

 private:
  [[nodiscard]] std::string offset(std::size_t k, std::string_view row,
                                   std::string_view column) const {
    return fmt::format("{} + {} + {}", text_.offset(k, "batch", 0, products_.batch_dimensions),
                       text_.offset(k, row, products_.batch_dimensions, rows_end_),
                       text_.offset(k, column, rows_end_, kernel_.shape.size()));
  }

  void write_window(const Kernel::Window& window) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      text_.line("    struct {} {{", axis == 0 ? "Down" : "Across");
      text_.line(
          "      static constexpr unsigned kTaps = {}, kDilation = {}, kPixels = {}, kStep = {};",
          window.taps[axis], window.dilations[axis], window.image[axis], window.steps[axis]);
      text_.line("      LAUNCHER_STATIC unsigned start(unsigned line) {{ return {} - {}U; }}",
                 text_.offset(window.moves[axis], "line", products_.batch_dimensions, rows_end_),
                 window.padding[axis]);
      text_.line("    }};");
    }
  }

  // Whether the first result's neighbours in memory are in one column.
  [[nodiscard]] bool stores_by_column() const {
    return products_.row_dimensions != 0 && kernel_.stores[0].strides[rows_end_ - 1] == 1;
  }

  void write_factor(char name, std::size_t k, Packing packing, std::int64_t step) {
    constexpr std::array kNames{"kNone", "kAlongDepth", "kAcross", "kWindow"};
    text_.line("  struct {} {{", name);
    text_.line("    static constexpr Packing kPacking = Packing::{};",
               kNames.at(static_cast<std::size_t>(packing)));
    text_.line("    static constexpr unsigned kStep = {};", step);
    text_.line("    LAUNCHER_STATIC unsigned offset({}) {{ return {}; }}", kLine,
               offset(k, "line", "line"));
    if (packing == Packing::kWindow) write_window(products_.window.value());
    text_.line("  }};");
  }

  void write_factors() {
    write_factor('A', 0, shape_.a, products_.a_step);
    write_factor('B', 1, shape_.b, products_.b_step);
    std::string choice;
    for (std::size_t i = 1; i < products_.count; ++i) {
      choice += fmt::format("i == {} ? a.p{} : ", i, i + 1);
    }
    text_.line("  LAUNCHER_STATIC const Element* a(const Arguments& a) {{ return a.p0; }}");
    text_.line("  LAUNCHER_STATIC const Element* b(const Arguments& a, int i) {{ return {}a.p1; }}",
               choice);
  }

  void write_loads(std::string_view name, bool are_constant) {
    text_.line("  LAUNCHER_STATIC void {}({}, Inputs& in) {{", name, kPoint);
    for (std::size_t k = kernel_.factor_count(); k < kernel_.loads.size(); ++k) {
      if (kernel_.loads[k].is_constant != are_constant || kernel_.loads[k].shift) continue;
      text_.line("    in.x{0} = a.p{0}[{1}];", k, offset(k, "row", "column"));
    }
    text_.line("  }}");
  }

  void write_epilogue() {
    std::string elements;
    for (std::size_t i = 0; i < products_.count; ++i) elements += fmt::format(", totals[{}]", i);
    text_.line("  struct Inputs {{");
    for (std::size_t k = kernel_.factor_count(); k < kernel_.operand_count(); ++k) {
      const bool is_held = k < kernel_.loads.size() && !kernel_.loads[k].shift;
      if (is_held) text_.line("    {} x{};", text_.type(k), k);
      elements += is_held ? fmt::format(", in.x{}", k)
                          : fmt::format(", a.p{}[{}]", k, offset(k, "row", "column"));
    }
    text_.line("  }};");
    write_loads("load_constants", true);
    write_loads("load_others", false);
    text_.line("  LAUNCHER_STATIC void finish({}, const Inputs& in, const float* totals) {{",
               kPoint);
    text_.line("    compute(a{});", elements);
    text_.line("  }}");
  }

  const Kernel& kernel_;
  const Kernel::Products& products_;
  const ProductShape& shape_;
  std::size_t rows_end_;
  Text text_;
};

}  // namespace

Source generate_product(const Kernel& kernel, const ProductShape& shape, const Tiling& tiling) {
  return Writer(kernel, shape).write(tiling);
}

}  // namespace launcher::codegen
