// What a recording of PyTorch operators comes to, with no tensor and no address of a run in it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "launcher/graph.hpp"
#include "torch/compat/gpu.hpp"
#include "torch/compat/settings.hpp"
#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

/// Rounds up to the alignment that the launcher gives its own buffers.
constexpr std::int64_t aligned(std::int64_t size_bytes) { return (size_bytes + 255) / 256 * 256; }

/// Who provides a block's memory.
enum class Source : std::uint8_t {
  kTemporary,     ///< The launcher, which shares it with other temporaries.
  kCaptured,      ///< A tensor that is the same on every call, such as a parameter.
  kInput,         ///< One of the call's tensors. If its address keeps changing, it is copied in.
  kPinnedInput,   ///< One of the call's tensors, always used where it is.
  kEarlierFrame,  ///< One of the call's tensors, which is a forward pass's frame.
  kResults,       ///< The program, until the call's results have been copied out of it.
  kFrame,         ///< The program, for as long as the call's saved activations are needed.
  kFresh,         ///< A new allocation on each call, for a result that is too large to copy.
};

struct Block {
  [[nodiscard]] bool is_input() const noexcept {
    return source == Source::kInput || source == Source::kPinnedInput ||
           source == Source::kEarlierFrame;
  }

  Source source = Source::kTemporary;
  std::int64_t size_bytes = 0;
  /// In host memory, although the program runs on a GPU.
  bool on_host = false;
  /// For an input, which of the call's tensors.
  std::size_t input = 0;
  /// For an input, its distance from that tensor's first element. If captured, its address.
  std::int64_t start = 0;
  /// For an input.
  bool is_written = false;
};

/// A range of a block: one storage of the recording.
struct Slot {
  std::size_t block = 0;
  std::int64_t offset_bytes = 0;
  std::int64_t size_bytes = 0;
};

/// A tensor, as a way to read a slot.
struct View {
  std::size_t slot = 0;
  Layout layout;
};

/// A view among an operator's arguments.
struct Operand {
  Position position;
  View view;
};

using Slots = c10::SmallVector<std::size_t, 4>;

/// A tensor that an operator makes and something reads.
struct Product {
  /// Among the defined tensors that the operator returns, with lists spread out.
  std::size_t position = 0;
  View view;
  /// How many allocations of the same size the operator made before this one's.
  int ordinal = 0;
};

enum class StepKind : std::uint8_t {
  kDevice,    ///< Runs on the program's device, and may be replayed.
  kMixed,     ///< Runs on the GPU but uses host memory, so it is called on every run.
  kHost,      ///< A CPU operator in a GPU program.
  kUpload,    ///< Copies the bytes of the second argument, on the host, to the first.
  kDownload,  ///< The reverse.
};

/// A range of a slot.
struct Extent {
  std::size_t slot = 0;
  std::int64_t offset_bytes = 0;
  std::int64_t size_bytes = 0;
};

/// One call of an operator.
struct Step {
  /// Null if the argument is no view.
  [[nodiscard]] const View* view_at(std::int32_t argument) const {
    for (const auto& [position, view] : views) {
      if (position.value == argument && position.item < 0) return &view;
    }
    return nullptr;
  }

  const Traits* op = nullptr;
  /// Each view has left an undefined tensor here. The tensors that remain are numbers.
  Stack arguments;
  std::vector<Operand> views;
  std::vector<Product> products;
  /// The slots of all its arguments and products, sorted.
  Slots operands;
  /// Those whose earlier contents matter, and those that it changes.
  Slots reads;
  Slots writes;
  /// The bytes that it reads, for each of `reads`. They are set last.
  std::vector<Extent> extents;
  StepKind kind = StepKind::kDevice;
  KernelState state;
  /// It runs on the CPU, and raises an error for some values.
  bool may_fail = false;
  /// GPU memory that the operator allocates and frees again.
  std::int64_t scratch_bytes = 0;
  gpu::BlasUse blas = gpu::BlasUse::kNone;
  /// It draws from the CPU's generator, so such steps keep their order.
  bool draws_on_host = false;
  /// If it draws from the GPU's generator, how far the call has advanced that by then.
  std::optional<std::uint64_t> random_offset;
  /// Set if it is pointwise. Its arrays are by position in `reads` and `writes`.
  std::optional<Pointwise> formula;
  /// Stands for the user's module and source line. It is negative, or ~origin, in a backward pass.
  std::int32_t origin = 0;
  /// What the launcher may run in its place: see Graph::add_alternative().
  std::vector<Step> instead;
  Alternative alternative{};
};

/// A tensor that a call gives back.
struct Result {
  View view;
  /// The first result that is in the same slot, which may be this one.
  std::size_t first_alias = 0;
  bool has_aliases = false;
};

struct Trace {
  std::vector<Block> blocks;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  /// Each is copied out of its block, or is a whole fresh block.
  std::vector<Result> results;
  /// How far a call advances the GPU's generator.
  std::uint64_t random_total = 0;
};

}  // namespace launcher::pytorch
