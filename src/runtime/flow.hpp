#pragma once

#include <memory>

#include "graph/adjacency.hpp"
#include "runtime/workers.hpp"

namespace launcher::runtime {

/// A plan's chains as a oneTBB flow graph in the launch arena. It serves one run at a time, and
/// nobody waits on it.
class Flow {
 public:
  class Body {
   public:
    /// Called once the chain's predecessors are finished. Must not throw.
    virtual void start_chain(std::uint32_t chain) = 0;
    /// Has some thread run `start`, which starts a chain that has no predecessors.
    virtual void hand_over(std::uint32_t chain, std::function<void()> start) = 0;

   protected:
    ~Body() = default;
  };

  Flow(Workers& workers, const graph::Adjacency& chain_edges);
  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;
  /// Waits for workers to leave its nodes, so it must not be called from one.
  ~Flow();

  /// `body` must last until every chain is finished.
  void start(Body& body);
  /// Lets the chain's successors go. Any thread may call it, during or after start_chain().
  void finish(std::uint32_t chain);

 private:
  struct Nodes;
  std::unique_ptr<Nodes> nodes_;
};

}  // namespace launcher::runtime
