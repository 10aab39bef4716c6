// A fused task on the CPU device: each node in turn, for a batch of points at a time.
#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "codegen/host_products.hpp"
#include "kernels/alarm.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/formulas.hpp"

namespace launcher::codegen {
namespace {

using Kind = Kernel::Node::Kind;
using kernels::with_type;

constexpr std::int64_t kBatchPoints = 256;

using Inputs = std::array<const void*, 4>;
using Loop = void (*)(const Inputs& in, void* out, std::int64_t count);

template <typename Op, typename T>
void apply_loop(const Inputs& in, void* out, std::int64_t count) {
  const auto* a = static_cast<const T*>(in[0]);
  [[maybe_unused]] const auto* b = static_cast<const T*>(in[1]);
  [[maybe_unused]] const auto* c = static_cast<const T*>(in[2]);
  for (std::int64_t i = 0; i < count; ++i) {
    if constexpr (kernels::kArity<Op, T> == 1) {
      static_cast<T*>(out)[i] = Op::apply(a[i]);
    } else if constexpr (kernels::kArity<Op, T> == 2) {
      static_cast<T*>(out)[i] = Op::apply(a[i], b[i]);
    } else {
      static_cast<T*>(out)[i] = Op::apply(a[i], b[i], c[i]);
    }
  }
}

template <typename From, typename To>
void convert_loop(const Inputs& in, void* out, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<To*>(out)[i] = kernels::convert<To>(static_cast<const From*>(in[0])[i]);
  }
}

void index_loop(const Inputs& in, void* out, std::int64_t count) {
  const auto* indices = static_cast<const std::int64_t*>(in[0]);
  const std::int64_t length = *static_cast<const std::int64_t*>(in[1]);
  for (std::int64_t i = 0; i < count; ++i) {
    if (indices[i] < 0 || indices[i] >= length) throw std::out_of_range("an index is out of range");
    static_cast<std::int64_t*>(out)[i] = indices[i];
  }
}

void alarmed_index_loop(const Inputs& in, void* out, std::int64_t count) {
  const std::int64_t length = *static_cast<const std::int64_t*>(in[1]);
  kernels::Alarm alarm{};
  std::memcpy(static_cast<void*>(&alarm.word), in[2], sizeof(std::uintptr_t));
  std::memcpy(&alarm.mark, in[3], sizeof(std::uintptr_t));
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = static_cast<const std::int64_t*>(in[0])[i];
    const bool is_inside = index >= -length && index < length;
    if (!is_inside) kernels::raise_alarm(alarm);
    static_cast<std::int64_t*>(out)[i] = is_inside ? (index + length) % length : -1;
  }
}

// Null for a load, a number, a count or a product.
Loop loop_for(const Kernel& kernel, const Kernel::Node& node) {
  if (node.kind == Kind::kIndex) return node.inputs.size() == 2 ? index_loop : alarmed_index_loop;
  return with_type(node.dtype, [&]<typename T>(T) -> Loop {
    if (node.kind == Kind::kConvert) {
      return with_type(kernel.nodes[node.inputs[0]].dtype,
                       []<typename From>(From) -> Loop { return convert_loop<From, T>; });
    }
    return kernels::with_op<Loop>(kernels::FormulaOps{}, node.op, []<typename Op>(Op) -> Loop {
      if constexpr (!kernels::Half<T> && kernels::kArity<Op, T> != 0) {
        return apply_loop<Op, T>;
      } else {
        return nullptr;
      }
    });
  });
}

void copy(DType dtype, const std::byte* from, std::int64_t from_stride, std::byte* to,
          std::int64_t to_stride, std::int64_t count) {
  kernels::with_size(dtype, [&]<typename T>(T) {
    constexpr auto kSize = static_cast<std::int64_t>(sizeof(T));
    if (from_stride == 1 && to_stride == 1) {
      std::memcpy(to, from, static_cast<std::size_t>(count * kSize));
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(to + i * to_stride * kSize, from + i * from_stride * kSize, sizeof(T));
    }
  });
}

// In halves, which loses less to rounding than going along the row. Each point gets the result.
void reduce(Loop combine, const std::byte* row, std::byte* out, std::int64_t count) {
  std::memcpy(out, row, count * sizeof(float));
  for (std::int64_t left = count; left > 1; left -= left / 2) {
    combine({out, out + ((left - (left / 2)) * sizeof(float))}, out, left / 2);
  }
  copy(DType::kFloat32, out, 0, out + sizeof(float), 1, count - 1);
}

class Interpreter {
 public:
  /// The last is that of the alarm's word.
  using Addresses = std::array<std::byte*, Kernel::kMaxOperands + 1>;

  explicit Interpreter(Kernel kernel)
      : kernel_(std::move(kernel)),
        batch_points_(kernel_.reduced_dimensions != 0 ? kernel_.row_length() : kBatchPoints),
        batch_bytes_(static_cast<std::size_t>(batch_points_) * sizeof(double)) {
    for (const Kernel::Node& node : kernel_.nodes) loops_.push_back(loop_for(kernel_, node));
  }

  [[nodiscard]] Addresses addresses(const TaskContext& context, std::size_t earlier) const {
    Addresses all{};
    for (std::size_t i = 0; i < kernel_.operand_count(); ++i)
      all[i] = kernel_.address(context, earlier, i);
    if (kernel_.alarm) all.back() = static_cast<std::byte*>(context.addresses.back());
    return all;
  }

  void run(const Addresses& addresses) const {
    std::vector<std::byte> values(kernel_.nodes.size() * batch_bytes_);
    const std::vector<float> products =
        kernel_.products ? multiply_on_host(kernel_, addresses) : std::vector<float>();
    const std::int64_t points = kernel_.points();
    for (std::int64_t first = 0; first < points; first += batch_points_) {
      run_batch(addresses, products, values.data(), first, std::min(batch_points_, points - first));
    }
  }

 private:
  [[nodiscard]] std::int64_t offset_at(const Shape& strides, std::int64_t point) const {
    std::int64_t offset = 0;
    for (std::size_t d = strides.size(); d-- > 0; point /= kernel_.shape[d]) {
      offset += point % kernel_.shape[d] * strides[d];
    }
    return offset;
  }

  // Moves a batch between an operand's memory and the values of `node`, a row at a time.
  void transfer(std::size_t index, std::byte* memory, std::byte* all, std::size_t node,
                std::int64_t first, std::int64_t count) const {
    const Kernel::Operand& operand = kernel_.operand(index);
    const std::int64_t width = operand.shift ? 1 : kernel_.shape.back();
    const auto size = static_cast<std::int64_t>(size_of(operand.dtype));
    std::byte* values = all + (node * batch_bytes_);
    for (std::int64_t done = 0, run = 0; done < count; done += run) {
      run = std::min(count - done, width - ((first + done) % width));
      std::byte* row = memory + (offset_at(operand.strides, first + done) * size);
      const std::int64_t shift =
          operand.shift
              ? reinterpret_cast<std::int64_t*>(all + (*operand.shift * batch_bytes_))[done]
              : 0;
      if (shift < 0) {
        if (index < kernel_.loads.size()) std::fill_n(values + (done * size), size, std::byte{});
        continue;
      }
      row += shift * size;
      if (index < kernel_.loads.size()) {
        copy(operand.dtype, row, operand.strides.back(), values + done * size, 1, run);
      } else {
        copy(operand.dtype, values + done * size, 1, row, operand.strides.back(), run);
      }
    }
  }

  void run_batch(const Addresses& addresses, std::span<const float> products, std::byte* values,
                 std::int64_t first, std::int64_t count) const {
    const auto value = [&](std::size_t node) { return values + node * batch_bytes_; };
    for (std::size_t i = 0; i < kernel_.nodes.size(); ++i) {
      const Kernel::Node& node = kernel_.nodes[i];
      if (node.kind == Kind::kLoad) {
        transfer(node.inputs[0], addresses[node.inputs[0]], values, i, first, count);
      } else if (node.kind == Kind::kCount) {
        for (std::int64_t at = 0; at < count; ++at) {
          reinterpret_cast<std::int64_t*>(value(i))[at] =
              offset_at(kernel_.counts[node.inputs[0]], first + at);
        }
      } else if (node.kind == Kind::kProduct) {
        std::memcpy(value(i), &products[((node.inputs[0] - 1) * kernel_.points()) + first],
                    count * sizeof(float));
      } else if (node.kind == Kind::kReduce) {
        reduce(loops_[i], value(node.inputs[0]), value(i), count);
      } else if (node.kind != Kind::kNumber) {
        Inputs in{};
        std::ranges::transform(node.inputs, in.begin(), value);
        loops_[i](in, value(i), count);
      } else if (first == 0) {
        const std::uint64_t number = kernel_.alarm == node.inputs[0]
                                         ? reinterpret_cast<std::uintptr_t>(addresses.back())
                                         : kernel_.numbers[node.inputs[0]];
        copy(node.dtype, reinterpret_cast<const std::byte*>(&number), 0, value(i), 1, count);
      }
    }
    for (std::size_t i = 0; i < kernel_.stores.size(); ++i) {
      const std::size_t index = kernel_.loads.size() + i;
      transfer(index, addresses[index], values, kernel_.results[i], first, count);
    }
  }

  Kernel kernel_;
  std::int64_t batch_points_;
  std::size_t batch_bytes_;
  std::vector<Loop> loops_;
};

}  // namespace

PreparedOp prepare_on_cpu(const std::shared_ptr<const Kernels>& kernels) {
  const auto all =
      std::make_shared<const std::vector<Interpreter>>(kernels->begin(), kernels->end());
  return {[all](const TaskContext& context) {
    for (std::size_t i = 0; i < all->size(); ++i) {
      context.stream.enqueue(
          [all, i, addresses = (*all)[i].addresses(context, i)] { (*all)[i].run(addresses); });
    }
  }};
}

}  // namespace launcher::codegen
