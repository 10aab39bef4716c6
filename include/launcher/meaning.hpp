#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "launcher/pointwise.hpp"

namespace launcher {
namespace means {

/// Nothing is known but the buffers that the task declares. It always runs as it is.
struct Opaque {};

/// `output = scale * a b + addend_scale * addend`, for matrices or batches of them. A transposed
/// operand has its shape as multiplied, and shows how it is stored in its strides.
struct Product {
  Strided a;       ///< [batch..., m, k]
  Strided b;       ///< [batch..., k, n]
  Strided output;  ///< [batch..., m, n]
  /// Broadcast to the output's shape as NumPy would.
  std::optional<Strided> addend;
  double scale = 1;
  double addend_scale = 1;
  /// Factors in float32 may be rounded to TF32.
  bool may_use_tf32 = false;
};

/// As in neural networks: the weights are not flipped, and the padding is zeros. Each pair is down
/// and then across. The channels are in as many groups as the weights' shape implies.
struct Convolution {
  Strided input;    ///< [images, channels, height, width]
  Strided weights;  ///< [output channels, channels of a group, height, width]
  Strided output;   ///< [images, output channels, height, width]
  /// Broadcast to the output's shape as NumPy would.
  std::optional<Strided> bias;
  std::array<std::int64_t, 2> steps{1, 1};
  std::array<std::int64_t, 2> padding{};
  std::array<std::int64_t, 2> dilations{1, 1};
  bool may_use_tf32 = false;
};

/// Combines the elements along some axes.
struct Reduction {
  enum class Kind : std::uint8_t { kSum, kMean, kMax, kMin, kSoftmax, kLogSoftmax };

  Kind kind = Kind::kSum;
  Strided input;
  /// Ascending.
  std::vector<std::size_t> axes;
  /// The input's shape without those axes; for a softmax, with them.
  Strided output;
};

/// `output = (input - mean) / sqrt(variance + eps) * scale + shift`, along some axes.
struct Normalization {
  Strided input;
  /// Ascending.
  std::vector<std::size_t> axes;
  Strided output;
  double eps = 0;
  /// Otherwise the mean is taken as 0, as in an RMS norm.
  bool is_centered = true;
  /// Each is broadcast to the output's shape as NumPy would.
  std::optional<Strided> scale;
  std::optional<Strided> shift;
};

/// The same elements in other places, with no arithmetic: a slice, a transposition or a
/// concatenation, written out.
struct View {
  /// Both have one type. No two parts write the same element.
  struct Part {
    Strided from;
    Strided to;
  };

  std::vector<Part> parts;
};

/// The entries of `table` along `axis` that the integers in `indices` name, as numpy.take() gives.
/// An index that is negative or past the end faults the device, as a failed assertion does. The
/// operations `take` and `put` keep their own rule for those.
struct Gather {
  Strided table;
  std::size_t axis = 0;
  Strided indices;
  /// The table's shape, with that of the indices in place of the axis.
  Strided output;
};

/// The reverse of a Gather, with the same rule for indices: `values` replace the entries of `table`
/// that are named, and the others stay. Where an index repeats, any one of its values is kept.
struct Scatter {
  /// Broadcast to the table's shape, with that of the indices in place of the axis.
  Strided values;
  std::size_t axis = 0;
  Strided indices;
  /// The output.
  Strided table;
};

}  // namespace means

/// All that a task does, in terms that passes can rewrite. A task that has a meaning is pure: a run
/// may get its result in another way, and its own function is then not called. What else it writes
/// is scratch, which no task may read.
using Meaning =
    std::variant<means::Opaque, Pointwise, means::Product, means::Reduction, means::View,
                 means::Gather, means::Normalization, means::Convolution, means::Scatter>;

/// "opaque", "pointwise", "product", "reduction", "view", "gather", "normalization", "convolution"
/// or "scatter".
std::string_view kind_of(const Meaning& meaning) noexcept;

}  // namespace launcher
