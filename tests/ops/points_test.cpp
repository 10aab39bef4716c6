// The operations that go point by point, at the edges of their buffers. Python's tests hold them to
// NumPy on many more shapes and types.
#include "ops/cases.hpp"
#include "support/devices.hpp"

namespace launcher::testing {
namespace {

using Points = OnEachDevice;
LAUNCHER_ON_EACH_DEVICE(Points);

TEST_P(Points, StayWithinUnalignedViews) {
  Cases cases;
  for (const DType dtype : {DType::kInt8, DType::kUInt16, DType::kBFloat16, DType::kFloat64}) {
    const BufferId x = cases.input({{2, 3}, dtype}, {1, 5, 3, 6, 2, 6}, true);
    const BufferId at = cases.input({{3}, DType::kInt16}, {-1, 0, 2}, true);
    const auto expect = [&](const char* op, std::vector<Operand> in, Value::Object fields,
                            const TensorType& type, Values values) {
      cases.expect(
          cases.add({.op = op, .in = std::move(in), .fields = std::move(fields)}, type, true),
          std::move(values));
    };
    const TensorType same{{2, 3}, dtype};
    expect("transpose", {x}, {}, {{3, 2}, dtype}, {1, 6, 5, 2, 3, 6});
    expect("slice", {x}, {{"axis", 1}, {"step", -2}}, {{2, 2}, dtype}, {3, 1, 6, 6});
    expect("take", {x, at}, {{"axis", 1}}, same, {3, 1, 3, 6, 6, 6});
    expect("put", {x, at, x}, {{"axis", 1}}, same, {5, 5, 3, 2, 2, 6});
    expect("where", {at, x, 9}, {}, same, {1, 9, 3, 6, 9, 6});
    expect("pow", {x, 2}, {}, same, {1, 25, 9, 36, 4, 36});
    expect("min", {x}, {{"axis", 0}}, {{3}, dtype}, {1, 2, 3});
    expect("argmax", {x}, {{"axis", 1}}, {{2}, DType::kInt64}, {1, 0});
    expect("sum", {cases.graph.op("greater", {x, 2})}, {}, {{}, DType::kInt64}, {4});
  }
  cases.check(launcher());
}

}  // namespace
}  // namespace launcher::testing
