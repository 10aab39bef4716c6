// What a recording of PyTorch operators comes to, with no tensor and no address of a run in it.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "launcher/pointwise.hpp"
#include "torch/gpu.hpp"

namespace launcher::pytorch {

/// Who provides a block's memory.
enum class Source : std::uint8_t {
  kTemporary,    ///< The launcher, which shares it with other temporaries.
  kCaptured,     ///< A tensor that is the same on every call, such as a parameter.
  kInput,        ///< One of the call's tensors. If its address keeps changing, it is copied in.
  kPinnedInput,  ///< One of the call's tensors, always used where it is.
  kFrame,        ///< The program, which lends it to one call at a time: results, saved activations.
  kFresh,        ///< A new allocation on each call, for a result that is too large to copy.
};

struct Block {
  Source source = Source::kTemporary;
  std::int64_t size_bytes = 0;
  /// In host memory, although the program runs on a GPU.
  bool on_host = false;
  /// For an input, which of the call's tensors.
  std::size_t input = 0;
  /// For an input, its distance from that tensor's first element. If captured, its address.
  std::int64_t start = 0;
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
  at::ScalarType dtype = at::kFloat;
  /// In elements.
  std::int64_t offset = 0;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
};

/// A view, or a tensor that never changes: a number, or an undefined tensor for None.
using TensorOperand = std::variant<View, at::Tensor>;

struct TensorListOperand {
  std::vector<TensorOperand> items;
  /// The schema's type is `Tensor?[]`.
  bool optional_items = false;
};

using Argument = std::variant<c10::IValue, View, TensorListOperand>;

/// A tensor that an operator makes and something reads.
struct Product {
  /// Among the tensors that the operator returns, with lists spread out.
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
  /// For example "aten::add" and "Tensor".
  std::string name;
  std::string overload;
  std::vector<Argument> arguments;
  std::vector<Product> products;
  /// The slots of all its arguments and products, sorted.
  std::vector<std::size_t> operands;
  /// The bytes among them whose earlier contents matter, and the slots that it changes.
  std::vector<Extent> reads;
  std::vector<std::size_t> writes;
  StepKind kind = StepKind::kDevice;
  /// A few kernels leave out what only a backward pass needs.
  bool grad_enabled = false;
  /// GPU memory that the operator allocates and frees again.
  std::int64_t scratch_bytes = 0;
  gpu::BlasUse blas = gpu::BlasUse::kNone;
  /// It draws from the CPU's generator, so such steps keep their order.
  bool draws_on_host = false;
  /// If it draws from the GPU's generator, how far the call has advanced that by then.
  std::optional<std::uint64_t> random_offset;
  /// Set if it is pointwise. Its arrays are by position in `reads` and `writes`.
  std::optional<Pointwise> formula;
  /// The user's module and source line.
  std::string origin;
};

/// A tensor that a call gives back.
struct Result {
  View view;
  /// Which of Trace::exports holds its slot.
  std::size_t exported = 0;
};

struct Trace {
  std::vector<Block> blocks;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  /// The ranges that leave a call: copied out of a frame, or a whole fresh block.
  std::vector<Slot> exports;
  std::vector<Result> results;
  /// How far a call advances the GPU's generator.
  std::uint64_t random_total = 0;
};

}  // namespace launcher::pytorch
