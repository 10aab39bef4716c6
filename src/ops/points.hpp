#pragma once

// Operations that are a few stages of the work in kernels/points.hpp, for either device.

#include <array>
#include <functional>
#include <vector>

#include "kernels/points.hpp"
#include "ops/call.hpp"

namespace launcher::ops {

/// Where a stage finds an array when it is launched.
struct Place {
  enum class Kind : std::uint8_t { kNowhere, kInput, kOutput, kScratch };

  Kind kind = Kind::kNowhere;
  /// For kInput, as in TaskContext::in().
  std::size_t input = 0;
  std::size_t offset_bytes = 0;

  static Place output() { return {Kind::kOutput}; }
  static Place scratch(std::size_t offset_bytes = 0) { return {Kind::kScratch, 0, offset_bytes}; }
};

/// Of an input that is a buffer, counting numbers too.
Place input_place(const OpCall& call, std::size_t input);

/// One launch over the points of a shape.
class Stage {
 public:
  /// It writes the task's output, unless `out` is changed.
  Stage(kernels::PointWork what, DType element_type, Shape shape);

  /// Makes operand `k` an array with these strides over the stage's shape.
  Stage& read(std::size_t k, Place place, DType type, Shape strides = {});
  /// Makes it the call's input, broadcast to the stage's shape. A number is kept as `number_type`.
  Stage& read_input(std::size_t k, const OpCall& call, std::size_t input, DType number_type);

  /// With the points as few dimensions as they can be, and without addresses.
  [[nodiscard]] kernels::PointArgs finished_args() const;

  kernels::PointWork work;
  DType dtype;
  kernels::PointArgs args{};
  std::array<Place, kernels::PointArgs::kOperands> in;
  Place out = Place::output();
  bool may_raise_alarm = false;

 private:
  Shape shape_;
  std::array<Shape, kernels::PointArgs::kOperands> strides_;
};

/// A stage that copies a dense array of `type`.
Stage dense_copy(const TensorType& type, Place from, Place to);

struct Stages {
  std::vector<Stage> all;
  std::size_t scratch_bytes = 0;

  /// Room that no other part of the scratch uses.
  Place reserve(std::size_t size_bytes);
  /// If the output is also an input, has the stages write to scratch, and adds a copy from there.
  void spare_inputs(const OpCall& call);
};

PreparedOp prepare_stages(const Stages& stages, DeviceKind device);

/// Gives `operation` its ways to be prepared on both devices.
Operation staged(Operation operation, std::function<Stages(const OpCall&)> stages_of);

}  // namespace launcher::ops
