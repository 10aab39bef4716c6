// A kernel that combines the values of each row. A row stays in its threads' registers, so that
// it is read once however many reductions follow each other.
#include <algorithm>
#include <bit>

#include "codegen/source.hpp"
#include "codegen/text.hpp"

namespace launcher::codegen {
namespace {

using Kind = Kernel::Node::Kind;

constexpr std::int64_t kUsualThreads = 256;
constexpr std::int64_t kMostThreads = 1024;
constexpr std::int64_t kUsualValues = 4;
// So many rows side by side fill a sector of the cache.
constexpr std::int64_t kRowsTogether = 8;
constexpr std::int64_t kMostValues = kLongestRowInBlock / kMostThreads;
// No larger cluster is sure to fit on a card.
constexpr std::int64_t kMostBlocks = 8;
// A processor holds two such blocks, so one kernel can wait there while another runs.
constexpr std::int64_t kClusterThreads = 512;
constexpr std::int64_t kBlocksAtOnce = 264;

std::int64_t ceil_to_power(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

// How many blocks share a row. Few long rows would otherwise leave most processors idle.
std::int64_t blocks_for(std::int64_t length, std::int64_t rows) {
  if (length <= kUsualValues * kMostThreads) return 1;
  const auto to_hold = [&](std::int64_t each) { return ceil_to_power((length + each - 1) / each); };
  std::int64_t blocks = std::min(to_hold(kUsualValues * kClusterThreads), kMostBlocks);
  while (blocks > to_hold(kLongestRowInBlock) && blocks * rows > kBlocksAtOnce) blocks /= 2;
  return blocks;
}

// Node i's values are w<i>: one for each of the thread's columns, or one for the whole row.
class Writer {
 public:
  Writer(const Kernel& kernel, std::size_t copies, bool has_clusters)
      : kernel_(kernel),
        split_(kernel.shape.size() - kernel.reduced_dimensions),
        length_(kernel.row_length()),
        rows_(kernel.points() / length_),
        rows_first_(has_rows_side_by_side(kernel)),
        text_(kernel, copies) {
    columns_ = std::min(ceil_to_power((length_ + kUsualValues - 1) / kUsualValues),
                        kMostThreads / (rows_first_ ? kRowsTogether : 1));
    rows_a_block_ = std::max(kUsualThreads / columns_, std::int64_t{1});
    if (rows_first_) {
      rows_a_block_ = std::clamp(rows_a_block_, kRowsTogether, std::int64_t{32});
    }
    if (has_clusters && !rows_first_) {
      blocks_ = blocks_for(length_, rows_ * static_cast<std::int64_t>(copies));
    }
    if (blocks_ > 1) {
      const bool is_light = length_ <= blocks_ * kClusterThreads * kMostValues / 2;
      columns_ = blocks_ * (is_light ? kClusterThreads : kMostThreads);
    }
    values_ = (length_ + columns_ - 1) / columns_;
  }

  Source write() && {
    const auto threads = static_cast<int>(rows_a_block_ * columns_ / blocks_);
    text_.begin("rows.cuh", "unsigned rows");
    if (blocks_ > 1) {
      text_.line("using Block = RowCluster<{}, {}>;", blocks_, threads);
    } else {
      text_.line("using Block = RowBlock<{}, {}, {}>;", rows_a_block_, columns_, rows_first_);
    }
    text_.begin_entry(threads, blocks_ > 1 ? static_cast<int>(kMostThreads) / threads : 1,
                      static_cast<int>(blocks_));
    text_.line("  Block block;");
    // Threads past an end repeat the last row or column, and store nothing.
    text_.line("  const unsigned own_row = Block::row();");
    text_.line("  const unsigned row = min(own_row, a.rows - 1);");
    text_.line("  const auto place = [](int j) {{ return j * {}U + Block::column(); }};", columns_);
    const std::string length = text_.size(length_);
    text_.line("  const auto is_own = [&](int j) {{ return place(j) < {}; }};", length);
    text_.line("  const auto column = [&](int j) {{ return min(place(j), {} - 1); }};", length);
    for (std::size_t i = 0; i < kernel_.nodes.size(); ++i) declare(i);
    write_loads(true);
    text_.line("  await_inputs_before_next();");
    write_loads(false);
    for (std::size_t i = 0; i < kernel_.nodes.size(); ++i) write_node(i);
    for (std::size_t i = 0; i < kernel_.stores.size(); ++i) write_store(i);
    text_.line("}}");
    return text_.finish((rows_ + rows_a_block_ - 1) / rows_a_block_ * blocks_ * threads, threads,
                        rows_);
  }

 private:
  [[nodiscard]] bool varies(const Kernel::Operand& operand) const {
    if (operand.shift && varies_[*operand.shift]) return true;
    return std::any_of(operand.strides.begin() + static_cast<std::ptrdiff_t>(split_),
                       operand.strides.end(), [](std::int64_t stride) { return stride != 0; });
  }

  [[nodiscard]] std::string element(std::size_t k) const {
    return fmt::format("a.p{}[{} + {}]", k, text_.offset(k, "row", 0, split_),
                       text_.offset(k, "column(j)", split_, kernel_.shape.size()));
  }

  [[nodiscard]] std::string value(std::size_t node) const {
    return fmt::format("w{}[{}]", node, varies_[node] ? "j" : "0");
  }

  void write_loop(bool over_columns, const std::string& body) {
    text_.line("#pragma unroll");
    text_.line("  for (int j = 0; j < {}; ++j) {{ {} }}", over_columns ? values_ : 1, body);
  }

  void declare(std::size_t i) {
    const Kernel::Node& node = kernel_.nodes[i];
    const auto input_varies = [&](std::uint32_t input) { return bool{varies_[input]}; };
    const bool is_formula =
        node.kind == Kind::kApply || node.kind == Kind::kConvert || node.kind == Kind::kIndex;
    varies_.push_back(node.kind == Kind::kLoad
                          ? varies(kernel_.loads[node.inputs[0]])
                          : is_formula && std::ranges::any_of(node.inputs, input_varies));
    text_.line("  {} w{}[{}];", type_name(node.dtype), i, varies_[i] ? values_ : 1);
  }

  void write_loads(bool are_constant) {
    for (std::size_t i = 0; i < kernel_.nodes.size(); ++i) {
      const Kernel::Node& node = kernel_.nodes[i];
      if (node.kind != Kind::kLoad) continue;
      const Kernel::Operand& load = kernel_.loads[node.inputs[0]];
      if (load.is_constant == are_constant && !load.shift) write_load(i);
    }
  }

  void write_load(std::size_t i) {
    const std::size_t k = kernel_.nodes[i].inputs[0];
    const std::optional<std::uint32_t> shift = kernel_.loads[k].shift;
    const std::string loaded =
        shift ? fmt::format("load_shifted(&{}, {})", element(k), value(*shift)) : element(k);
    write_loop(varies_[i], fmt::format("{} = {};", value(i), loaded));
  }

  void write_node(std::size_t i) {
    const Kernel::Node& node = kernel_.nodes[i];
    if (node.kind == Kind::kLoad) {
      if (kernel_.loads[node.inputs[0]].shift) write_load(i);
      return;
    }
    if (node.kind == Kind::kReduce) {
      const std::string op = struct_name(node.op);
      // A repeated column changes no maximum, but would count in a sum.
      const bool is_sum = node.op == "add";
      text_.line("  w{}[0] = {};", i, is_sum ? "0" : fmt::format("w{}[0]", node.inputs[0]));
      write_loop(true, fmt::format("if (is_own(j)) w{0}[0] = {1}::apply(w{0}[0], {2});", i, op,
                                   value(node.inputs[0])));
      text_.line("  w{0}[0] = block.combine<{1}>(w{0}[0]);", i, op);
      return;
    }
    std::string body;
    std::vector<std::uint32_t> inputs =
        node.kind == Kind::kNumber ? decltype(inputs){} : node.inputs;
    std::ranges::sort(inputs);
    inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());  // NOLINT(*-use-ranges)
    for (const std::uint32_t input : inputs) {
      body += fmt::format("const auto v{} = {}; ", input, value(input));
    }
    write_loop(varies_[i], fmt::format("{}{} = {};", body, value(i), text_.expression(node)));
  }

  void write_store(std::size_t i) {
    const bool is_whole = varies(kernel_.stores[i]);
    const std::string place = element(kernel_.loads.size() + i);
    const std::string result = value(kernel_.results[i]);
    const std::optional<std::uint32_t> shift = kernel_.stores[i].shift;
    const std::string store =
        shift ? fmt::format("store_shifted(&{}, {}, {})", place, value(*shift), result)
              : fmt::format("{} = {}", place, result);
    write_loop(is_whole, fmt::format("if (own_row == row && {}) {};",
                                     is_whole ? "is_own(j)" : "Block::column() == 0", store));
  }

  const Kernel& kernel_;
  std::size_t split_;
  std::int64_t length_;
  std::int64_t rows_;
  bool rows_first_;
  std::int64_t columns_ = 1;
  std::int64_t blocks_ = 1;
  std::int64_t rows_a_block_ = 1;
  std::int64_t values_ = 1;
  std::vector<bool> varies_;
  Text text_;
};

}  // namespace

bool has_rows_side_by_side(const Kernel& kernel) {
  const std::size_t split = kernel.shape.size() - kernel.reduced_dimensions;
  int votes = 0;
  for (std::size_t k = 0; k < kernel.operand_count() && split != 0; ++k) {
    const Shape& strides = kernel.operand(k).strides;
    votes += static_cast<int>(strides[split - 1] == 1 && strides.back() > 1) -
             static_cast<int>(strides.back() == 1 && strides[split - 1] != 0);
  }
  return votes > 0 && kernel.row_length() >= 4 * kUsualValues;
}

RowRoom room_for_rows(const Kernel& kernel) {
  const std::int64_t length = kernel.row_length();
  if (has_rows_side_by_side(kernel)) {
    return length <= kLongestRowInBlock / kRowsTogether ? RowRoom::kBlock : RowRoom::kNone;
  }
  if (length <= kLongestRowInBlock) return RowRoom::kBlock;
  return length <= kLongestRowInBlock * kMostBlocks ? RowRoom::kCluster : RowRoom::kNone;
}

Source generate_rows(const Kernel& kernel, std::size_t copies, bool has_clusters) {
  return Writer(kernel, copies, has_clusters).write();
}

}  // namespace launcher::codegen
