#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "launcher/launcher.hpp"
#include "ops/call.hpp"

namespace launcher::testing {

inline constexpr std::array kFloatTypes{DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                        DType::kBFloat16};
inline constexpr std::array kAllTypes{DType::kFloat32,  DType::kFloat64, DType::kFloat16,
                                      DType::kBFloat16, DType::kInt32,   DType::kInt64,
                                      DType::kUInt8};

using Values = std::vector<double>;

/// The distance from 1 to the next value of `dtype`; 0 for integers.
inline double epsilon(DType dtype) {
  if (dtype == DType::kFloat32) return 0x1p-23;
  if (dtype == DType::kFloat64) return 0x1p-52;
  if (dtype == DType::kFloat16) return 0x1p-10;
  return dtype == DType::kBFloat16 ? 0x1p-7 : 0;
}

/// A relative error that leaves room for a long computation in `dtype`'s compute type.
inline double tolerance(DType dtype) { return epsilon(dtype) * (size_of(dtype) == 2 ? 1 : 64); }

inline Array array_of(const TensorType& type, const Values& values) {
  const std::size_t size = size_of(type.dtype);
  const std::shared_ptr<void> bytes = allocate_host(type.size_bytes());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t element = ops::bytes_of(type.dtype, values[i]);
    std::memcpy(static_cast<char*>(bytes.get()) + i * size, &element, size);
  }
  return {type, bytes};
}

inline Values values_of(const Array& array) {
  Values values(array.type().elements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = array.at(i);
  return values;
}

/// Whole numbers from `low` to `high` in no short pattern. Every type holds them exactly.
inline Values scattered(const Shape& shape, int low, int high, std::uint64_t seed = 1) {
  Values values(TensorType{shape}.elements());
  for (double& value : values) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    value = low + static_cast<int>((seed >> 33U) % static_cast<unsigned>(high - low + 1));
  }
  return values;
}

/// Many small computations in one graph, each with the values that it should give.
class Cases {
 public:
  Graph graph;

  /// With `unaligned`, the buffer is a view that starts one element into another.
  BufferId input(const TensorType& type, Values values, bool unaligned = false) {
    if (!unaligned) return graph.buffer(array_of(type, values));
    values.insert(values.begin(), kGuard);
    values.push_back(kGuard);
    const BufferId whole = graph.buffer(array_of({{std::ssize(values)}, type.dtype}, values));
    const BufferId view = graph.view(whole, size_of(type.dtype), type);
    guarded_.push_back(whole);
    return view;
  }

  /// Adds `spec` with one output, which is an unaligned view or else new.
  BufferId add(OpSpec spec, const TensorType& type, bool unaligned) {
    if (unaligned) spec.out = {input(type, Values(type.elements(), kGuard), true)};
    const BufferId out = graph.writes(graph.add_op(std::move(spec))).front();
    EXPECT_EQ(to_string(graph.type(out)), to_string(type));
    return out;
  }

  /// Each value may be off by `relative` times the larger of itself and `floor`.
  void expect(BufferId buffer, Values values, double relative = 0, double floor = 1) {
    const std::size_t task = graph.task_count();
    const std::string name =
        fmt::format("case {}, {} {}", expected_.size(),
                    task == 0 ? "" : graph.task_name(static_cast<TaskId>(task - 1)),
                    to_string(graph.type(buffer)));
    graph.output(buffer, name);
    expected_.push_back({name, std::move(values), relative, floor});
  }

  void check(Launcher& launcher,
             std::initializer_list<Mode> modes = {Mode::kThreads, Mode::kReplay}) {
    for (const BufferId whole : guarded_) graph.output(whole);
    for (const Mode mode : modes) {
      SCOPED_TRACE(to_string(mode));
      const JobResult result = launcher.run(graph, {.mode = mode});
      EXPECT_EQ(to_string(result.mode), to_string(mode))
          << ::testing::PrintToString(result.warnings);
      for (const Expected& expected : expected_) compare(result.output(expected.name), expected);
      for (const BufferId whole : guarded_) {
        const Array& array = result.output(graph.buffer_name(whole));
        EXPECT_EQ(array.at(0), kGuard);
        EXPECT_EQ(array.at(array.type().elements() - 1), kGuard);
      }
    }
  }

 private:
  static constexpr double kGuard = 77;

  struct Expected {
    std::string name;
    Values values;
    double relative;
    double floor;
  };

  static void compare(const Array& array, const Expected& expected) {
    ASSERT_EQ(array.type().elements(), expected.values.size()) << expected.name;
    for (std::size_t i = 0; i < expected.values.size(); ++i) {
      const double found = array.at(i);
      const double wanted = expected.values[i];
      if (found == wanted || (std::isnan(found) && std::isnan(wanted))) continue;
      ASSERT_NEAR(found, wanted, expected.relative * std::max(expected.floor, std::abs(wanted)))
          << expected.name << ", element " << i;
    }
  }

  std::vector<Expected> expected_;
  std::vector<BufferId> guarded_;
};

/// The values of an array of shape `from`, broadcast to `to`.
inline Values broadcast(const Values& values, Shape from, const Shape& to) {
  from.insert(from.begin(), to.size() - from.size(), 1);
  Values result(TensorType{to}.elements());
  for (std::size_t i = 0; i < result.size(); ++i) {
    auto rest = static_cast<std::int64_t>(i);
    std::int64_t index = 0;
    std::int64_t pitch = 1;
    for (std::size_t d = to.size(); d-- > 0; rest /= to[d], pitch *= from[d]) {
      index += rest % to[d] % from[d] * pitch;
    }
    result[i] = values[static_cast<std::size_t>(index)];
  }
  return result;
}

}  // namespace launcher::testing
