// Products of one matrix with the slices of another, such as a recurrence's inputs at every step,
// become one product.
#include <algorithm>
#include <map>

#include "graph/meaning.hpp"
#include "passes/edges.hpp"
#include "passes/matmul_calls.hpp"

namespace launcher::passes {
namespace {

using graph::Structure;

// Fewer run side by side just as well.
constexpr std::size_t kLeastProducts = 6;
constexpr std::size_t kMostResultBytes = std::size_t{32} << 20U;

struct Slice {
  std::uint32_t task = 0;
  Place rows;
  Place result;
  /// The task that copies its rows out of there, if the product does not read them in place.
  std::optional<std::uint32_t> copier;
};

struct Batch {
  Place weights;
  bool is_transposed = false;
  std::optional<Place> bias;
  /// From one row of a slice to the next, in elements.
  std::int64_t pitch = 0;
  /// In the order of their rows.
  std::vector<Slice> slices;
};

// A task that does nothing but copy the product's first factor from a buffer that never changes.
const means::View::Part* copy_for(const Structure& structure, const graph::Task& copier,
                                  const Meaning& meaning, BufferId factor, const Strided& a) {
  const auto* view = std::get_if<means::View>(&meaning);
  if (view == nullptr || view->parts.size() != 1 || copier.notify) return nullptr;
  const auto& [from, to] = view->parts[0];
  const graph::Buffer& source = structure.root(copier.reads[from.buffer]);
  const auto is_it = [&](const graph::Output& output) { return output.buffer == factor; };
  const graph::Buffer& copy = structure.buffer(factor);
  const bool is_alone = copy.storage == graph::Storage::kTemporary && !copy.has_views &&
                        std::ranges::none_of(structure.outputs, is_it);
  return is_alone && copier.writes[to.buffer] == factor && to.type == a.type &&
                 to.offset == a.offset && to.strides == a.strides && !source.written &&
                 source.memory == Memory::kDevice
             ? view->parts.data()
             : nullptr;
}

// A batch of that one task, if `matmul` could do its work.
std::optional<Batch> describe(const Structure& structure, std::uint32_t index,
                              const means::Product& product) {
  const std::optional<MatmulCall> call = as_matmul(structure, structure.tasks[index], product);
  if (!call) return std::nullopt;
  return Batch{call->weights,
               call->is_transposed,
               call->bias,
               call->pitch,
               {{index, call->rows, call->result}}};
}

// Tasks with the same parents wait for none of each other, and read the same values.
std::vector<std::size_t> key_of(const Batch& batch, std::span<const std::uint32_t> parents) {
  const Place& rows = batch.slices[0].rows;
  std::vector<std::size_t> key(parents.begin(), parents.end());
  std::ranges::sort(key);
  for (const Place& place : {batch.weights, batch.bias.value_or(batch.weights)}) {
    key.insert(key.end(), {index_of(place.root), place.offset_bytes, place.type.size_bytes()});
  }
  const auto number = [](auto value) { return static_cast<std::size_t>(value); };
  key.insert(key.end(), {index_of(rows.root), number(rows.type.dtype), number(rows.type.shape[0]),
                         number(rows.type.shape[1]), number(batch.pitch),
                         number(batch.is_transposed), number(batch.bias.has_value())});
  return key;
}

// Slices either follow each other, or take turns row by row.
bool take_turns(const Batch& batch) { return batch.pitch != batch.slices[0].rows.type.shape[1]; }

// Adds the runs of slices that together are one dense matrix.
void add_runs(Batch all, std::vector<Batch>& batches) {
  const bool in_turns = take_turns(all);
  std::vector<Slice> slices = std::exchange(all.slices, {});
  std::ranges::sort(slices, {}, [](const Slice& slice) { return slice.rows.offset_bytes; });
  const TensorType& type = slices[0].rows.type;
  const std::size_t gap_bytes = type.size_bytes() / (in_turns ? type.shape[0] : 1);
  const std::size_t most = kMostResultBytes / slices[0].result.type.size_bytes();
  for (std::size_t first = 0, end = 1; first < slices.size(); first = end++) {
    while (end < slices.size() && end - first < most &&
           slices[end].rows.offset_bytes == slices[end - 1].rows.offset_bytes + gap_bytes) {
      ++end;
    }
    const auto count = static_cast<std::int64_t>(end - first);
    if (end - first < kLeastProducts || (in_turns && count * type.shape[1] != all.pitch)) continue;
    const auto run = std::span(slices).subspan(first, end - first);
    batches.emplace_back(all).slices.assign(run.begin(), run.end());
  }
}

std::vector<Batch> find_batches(const Structure& structure, const graph::Adjacency& edges) {
  graph::Meanings meanings(structure);
  std::vector<std::size_t> uses(structure.buffers.size());
  for (const graph::Task& task : structure.tasks) {
    for (const auto* ids : {&task.reads, &task.writes}) {
      for (const BufferId id : *ids) ++uses[index_of(id)];
    }
  }
  const graph::Adjacency children = edges.reversed(edges.rows());
  std::map<std::vector<std::size_t>, Batch> alike;
  for (std::uint32_t task = 0; task < structure.tasks.size(); ++task) {
    const auto* product = std::get_if<means::Product>(&meanings[task]);
    std::optional<Batch> one =
        product != nullptr ? describe(structure, task, *product) : std::nullopt;
    if (!one) continue;
    std::vector<std::uint32_t> parents(edges[task].begin(), edges[task].end());
    const BufferId factor = structure.tasks[task].reads[product->a.buffer];
    for (const std::uint32_t parent : edges[task]) {
      if (uses[index_of(factor)] != 2 || !edges[parent].empty() || children[parent].size() != 1)
        continue;
      const graph::Task& copier = structure.tasks[parent];
      const auto* part = copy_for(structure, copier, meanings[parent], factor, product->a);
      if (part == nullptr || !has_strides(part->from, part->from.strides[0], 1)) continue;
      one->slices[0].rows = place_of(structure, part->from, copier.reads);
      one->slices[0].copier = parent;
      if (part->from.type.shape[0] != 1) one->pitch = part->from.strides[0];
      std::erase(parents, parent);
    }
    const auto [entry, is_new] = alike.try_emplace(key_of(*one, parents), *one);
    if (!is_new) entry->second.slices.push_back(one->slices[0]);
  }
  std::vector<Batch> batches;
  for (auto& entry : alike) add_runs(std::move(entry.second), batches);
  return batches;
}

class Batcher {
 public:
  explicit Batcher(Rewrite& rewrite) : rewrite_(rewrite) {}

  /// Gives the result, with an axis for the slices and one for their rows.
  Place multiply(const Batch& batch) {
    Place rows = batch.slices[0].rows;
    const std::int64_t height = rows.type.shape[0];
    const std::int64_t count = std::ssize(batch.slices);
    rows.type.shape[0] *= count;
    Place result{.type = batch.slices[0].result.type};
    result.type.shape[0] *= count;
    result.root = rewrite_.add_buffer(result.type);
    std::vector<std::uint32_t> tasks;
    for (const Slice& slice : batch.slices) {
      tasks.push_back(slice.task);
      if (slice.copier) tasks.push_back(*slice.copier);
    }
    std::ranges::sort(tasks);
    builtins_.add(
        tasks, {rows, rows.type.shape[1], batch.weights, batch.is_transposed, batch.bias, result});
    const std::int64_t width = result.type.shape[1];
    result.type.shape =
        take_turns(batch) ? Shape{height, count, width} : Shape{count, height, width};
    return result;
  }

  /// Fusion usually leaves this copy out.
  void take(const Batch& batch, const Place& whole, std::size_t position) {
    const std::int64_t axis = take_turns(batch) ? 1 : 0;
    const auto start = static_cast<std::int64_t>(position);
    Place part = batch.slices[position].result;
    part.type.shape.insert(part.type.shape.begin() + axis, 1);
    builtins_.add({&batch.slices[position].task, 1}, "slice", {whole}, part,
                  {{"axis", axis}, {"start", start}, {"stop", start + 1}});
  }

 private:
  Rewrite& rewrite_;
  Builtins builtins_{rewrite_};
};

}  // namespace

StructurePtr batch_products(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  const graph::Adjacency edges = needed_edges(*input);
  const std::vector<Batch> batches = find_batches(*input, edges);
  if (batches.empty()) return nullptr;

  // By task: its batch, and its position in that.
  std::vector<std::optional<std::pair<std::size_t, std::size_t>>> places(input->tasks.size());
  std::vector<bool> is_copier(places.size());
  for (std::size_t batch = 0; batch < batches.size(); ++batch) {
    for (std::size_t i = 0; i < batches[batch].slices.size(); ++i) {
      const Slice& slice = batches[batch].slices[i];
      places[slice.task] = {batch, i};
      if (slice.copier) is_copier[*slice.copier] = true;
    }
  }
  Rewrite rewrite(input, edges);
  Batcher batcher(rewrite);
  std::vector<std::optional<Place>> results(batches.size());
  for (std::uint32_t task = 0; task < places.size(); ++task) {
    if (const auto& place = places[task]) {
      std::optional<Place>& result = results[place->first];
      if (!result) result = batcher.multiply(batches[place->first]);
      batcher.take(batches[place->first], *result, place->second);
    } else if (!is_copier[task]) {
      rewrite.keep(task);
    }
  }
  return std::move(rewrite).finish();
}

}  // namespace launcher::passes
