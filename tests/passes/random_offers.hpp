#pragma once

#include "graph/structure.hpp"
#include "passes/random_graphs.hpp"

namespace launcher::testing {

/// Another operation's product, which is too deep for a generated kernel.
inline Graph deep_product(unsigned seed) {
  Registry registry;
  Operation linear = *registry.find("matmul");
  linear.name = "linear";
  registry.add(std::move(linear));
  Graph graph(std::move(registry));
  constexpr std::int64_t kDepth = 1 << 16;
  const bool is_transposed = seed % 2 == 0;
  const Shape weights = is_transposed ? Shape{3, kDepth} : Shape{kDepth, 3};
  graph.output(graph.op("linear",
                        {graph.buffer({2, kDepth}, Fill{2}), graph.buffer(weights, Fill{-1}),
                         graph.buffer(Array({3}, std::vector<float>{1, 2, 3}))},
                        {{"transpose_b", is_transposed}}));
  return graph;
}

/// A chain whose tasks have alternatives of both kinds. Every value is a small integer.
class RandomOffers {
 public:
  explicit RandomOffers(unsigned seed) : dice_(seed) {
    BufferId x = input({6, 8});
    for (int i = 0; i < 5; ++i) {
      x = dice_.one_in(2) ? negated_twice(x) : tripled(x);
      if (i == 4 || dice_.one_in(3)) graph.output(x);
    }
  }

  Graph graph;

 private:
  BufferId input(const Shape& shape) {
    Values values(TensorType{shape}.elements());
    for (double& value : values) value = static_cast<double>(dice_.below(5) - 2);
    return graph.buffer(array_of({shape}, values));
  }

  // Graph::add_alternative() takes functions, and these run on either device.
  BufferId offer(Alternative kind, OpSpec spec) {
    const BufferId written = graph.writes(graph.add_op(std::move(spec))).front();
    graph::Structure& structure = graph::Access::edit(graph);
    graph::Task task = std::move(structure.tasks.back());
    structure.tasks.pop_back();
    const auto last = static_cast<std::uint32_t>(structure.tasks.size() - 1);
    structure.offers.push_back({last, kind, std::move(task)});
    return written;
  }

  // The second task's alternative reads what only the first one's writes.
  BufferId negated_twice(BufferId x) {
    constexpr auto kKind = Alternative::kOtherLayout;
    const BufferId first = graph.op("neg", {x});
    BufferId turned = offer(kKind, {.op = "transpose", .in = {x}});
    turned = offer(kKind, {.op = "neg", .in = {turned}});
    const BufferId second = graph.op("sub", {1, first});
    turned = offer(kKind, {.op = "sub", .in = {1, turned}});
    return offer(kKind, {.op = "transpose", .in = {turned}, .out = {second}});
  }

  BufferId tripled(BufferId x) {
    constexpr auto kKind = Alternative::kSpelledOut;
    const BufferId result = graph.op("mul", {x, 3});
    const BufferId doubled = offer(kKind, {.op = "add", .in = {x, x}});
    return offer(kKind, {.op = "add", .in = {doubled, x}, .out = {result}});
  }

  Dice dice_;
};

}  // namespace launcher::testing
