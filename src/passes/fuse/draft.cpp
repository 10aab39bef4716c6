#include "passes/fuse/draft.hpp"

#include <algorithm>
#include <numeric>

namespace launcher::passes::fuse {
namespace {

// Every operand, a window's moves, the counts and last the frame's access, with the dimensions in
// the order that Kernel has.
Walk walk_all(const Draft& draft) {
  Walk walk{draft.frame.shape};
  for (const auto* some : {&draft.factors, &draft.loads, &draft.stores}) {
    for (const Held& held : *some) walk.accesses.push_back(held.access);
  }
  walk.accesses.insert(walk.accesses.end(), draft.moves.begin(), draft.moves.end());
  walk.accesses.insert(walk.accesses.end(), draft.counts.begin(), draft.counts.end());
  walk.accesses.push_back(draft.frame.accesses[0]);
  std::vector<std::size_t> order(walk.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t d) {
    if (draft.product == nullptr) return draft.frame.accesses[0].strides[d] != 0 ? 1 : 0;
    if (walk.accesses[0].strides[d] == 0) return 2;
    return walk.accesses[1].strides[d] == 0 ? 1 : 0;
  });
  walk.select(order);
  walk.coalesce();
  return walk;
}

}  // namespace

void lay_out(Draft draft, const graph::Structure& structure,
             std::span<const std::uint32_t> first_writers, Group& group) {
  const auto is_constant = [&](const Held& load) {
    return first_writers[index_of(load.access.root)] > group.tasks.back();
  };
  Kernel& kernel = group.kernel;
  if (draft.product != nullptr) {
    Kernel::Products& products =
        kernel.products.emplace(Kernel::Products{draft.factors.size() - 1, draft.product->length,
                                                 draft.product->steps[0], draft.product->steps[1]});
    products.may_use_tf32 = draft.product->may_use_tf32;
    products.window = draft.product->window;
    // It is the second factor that is fetched early.
    if (products.count == 1 && !products.window && is_constant(draft.factors[0]) &&
        !is_constant(draft.factors[1])) {
      std::swap(draft.factors[0], draft.factors[1]);
      std::swap(products.a_step, products.b_step);
    }
  }
  const Walk walk = walk_all(draft);
  kernel.shape = walk.shape.empty() ? Shape{1} : walk.shape;
  for (std::size_t d = 0; d < walk.shape.size(); ++d) {
    kernel.reduced_dimensions += walk.accesses.back().strides[d] != 0 ? 1 : 0;
    if (!kernel.products || walk.accesses[0].strides[d] == 0) continue;
    ++(walk.accesses[1].strides[d] == 0 ? kernel.products->row_dimensions
                                        : kernel.products->batch_dimensions);
  }
  for (Kernel::Node& node : kernel.nodes) {
    if (node.kind == Kernel::Node::Kind::kLoad)
      node.inputs[0] += static_cast<NodeId>(draft.factors.size());
  }

  auto next = walk.accesses.begin();
  const auto strides_of = [&](const Access& access) {
    return Shape(access.strides.begin(), access.strides.begin() + std::ssize(kernel.shape));
  };
  const auto operand = [&](const Held& held) {
    const Access& access = *next++;
    const std::int64_t start = access.offset * static_cast<std::int64_t>(size_of(access.dtype));
    return Kernel::Operand{
        access.dtype,
        start - static_cast<std::int64_t>(structure.buffer(held.buffer).offset_bytes),
        strides_of(access),
        static_cast<std::size_t>(start) % 16,
        is_constant(held),
        held.shift};
  };
  for (const auto* some : {&draft.factors, &draft.loads}) {
    for (const Held& load : *some) {
      kernel.loads.push_back(operand(load));
      group.reads.push_back(load.buffer);
    }
  }
  for (const Held& store : draft.stores) {
    kernel.stores.push_back(operand(store));
    kernel.results.push_back(store.node);
    group.writes.push_back(store.buffer);
  }
  for (std::size_t axis = 0; axis < draft.moves.size(); ++axis) {
    kernel.products.value().window.value().moves[axis] = strides_of(*next++);
  }
  while (kernel.counts.size() < draft.counts.size()) kernel.counts.push_back(strides_of(*next++));
}

}  // namespace launcher::passes::fuse
