#include "passes/matmul_calls.hpp"

#include <algorithm>

namespace launcher::passes {

Place place_of(const graph::Structure& structure, const Strided& array,
               std::span<const BufferId> ids) {
  const graph::Buffer& buffer = structure.buffer(ids[array.buffer]);
  const std::size_t skipped_bytes =
      static_cast<std::size_t>(array.offset) * size_of(array.type.dtype);
  return {buffer.root, buffer.offset_bytes + skipped_bytes, array.type};
}

bool has_strides(const Strided& matrix, std::int64_t down, std::int64_t across) {
  const Shape& shape = matrix.type.shape;
  return (shape[0] == 1 || matrix.strides[0] == down) &&
         (shape[1] == 1 || matrix.strides[1] == across);
}

std::optional<MatmulCall> as_matmul(const graph::Structure& structure, const graph::Task& task,
                                    const means::Product& product) {
  const auto& [a, b, output, addend, scale, addend_scale, may_use_tf32] = product;
  const auto is_odd = [&](BufferId id) { return structure.buffer(id).memory != Memory::kDevice; };
  if (a.type.shape.size() != 2 || scale != 1 || may_use_tf32 || task.notify ||
      is_integer(a.type.dtype) || a.type.dtype != b.type.dtype ||
      a.type.dtype != output.type.dtype || a.type.elements() == 0 || b.type.elements() == 0 ||
      std::ranges::any_of(task.reads, is_odd) || std::ranges::any_of(task.writes, is_odd)) {
    return std::nullopt;
  }
  const std::int64_t depth = b.type.shape[0];
  const std::int64_t width = b.type.shape[1];
  MatmulCall call{.rows = place_of(structure, a, task.reads),
                  .pitch = a.type.shape[0] == 1 ? depth : a.strides[0],
                  .weights = place_of(structure, b, task.reads),
                  .is_transposed = !has_strides(b, width, 1),
                  .result = place_of(structure, output, task.writes)};
  if (!has_strides(a, call.pitch, 1) || !has_strides(output, width, 1) ||
      (call.is_transposed && !has_strides(b, 1, depth)) ||
      (addend &&
       (addend_scale != 1 || addend->type.dtype != a.type.dtype || !has_strides(*addend, 0, 1)))) {
    return std::nullopt;
  }
  if (call.is_transposed) call.weights.type.shape = {width, depth};
  if (addend) call.bias.emplace(place_of(structure, *addend, task.reads)).type.shape = {width};
  return call;
}

void Builtins::add(std::span<const std::uint32_t> tasks, std::string_view name,
                   const std::vector<Place>& inputs, const Place& output, Value::Object fields) {
  const auto view = [&](const Place& place) {
    return rewrite_.add_view(place.root, place.offset_bytes, place.type);
  };
  graph::Call call{registry_.find(name), {.outputs = {output.type}, .fields = std::move(fields)}};
  graph::Task task{.writes = {view(output)}};
  for (const Place& input : inputs) {
    call.arguments.inputs.emplace_back(input.type);
    task.reads.push_back(view(input));
  }
  task.traits = call.operation->infer(call.arguments).traits;
  const std::size_t key = graph::hash(call);
  const auto [first, last] = calls_.equal_range(key);
  auto known = std::find_if(first, last, [&](const auto& it) { return it.second.first == call; });
  if (known == last)
    known =
        calls_.emplace(key, std::pair(call, rewrite_.add_call(*call.operation, call.arguments)));
  task.call = known->second.second;
  rewrite_.replace(tasks, std::move(task));
}

void Builtins::add(std::span<const std::uint32_t> tasks, const MatmulCall& call) {
  std::vector<Place> inputs{call.rows, call.weights};
  if (call.bias) inputs.push_back(*call.bias);
  add(tasks, "matmul", inputs, call.result, {{"transpose_b", call.is_transposed}});
}

}  // namespace launcher::passes
