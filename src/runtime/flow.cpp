#include "runtime/flow.hpp"

#include <tbb/flow_graph.h>

#include <deque>
#include <optional>

#include "runtime/arenas.hpp"

namespace launcher::runtime {

using tbb::flow::continue_msg;

namespace {

// A node must take over its own captures before it can read them to find a better key.
char built = 0;

}  // namespace

struct Flow::Nodes {
  // Asynchronous, because a chain may have to wait for the device, and its worker must not.
  using ChainNode = tbb::flow::async_node<continue_msg, continue_msg>;
  using JoinNode = tbb::flow::continue_node<continue_msg, tbb::flow::lightweight>;

  void add_chain(std::uint32_t chain, std::span<const std::uint32_t> parents) {
    auto& node = chains.emplace_back(
        *graph, tbb::flow::unlimited,
        [nodes = this, chain](continue_msg /*ready*/, ChainNode::gateway_type& /*gateway*/) {
          taking_over(&built);
          nodes->run(chain);
        });
    if (parents.empty()) {
      roots.push_back(chain);
    } else if (parents.size() == 1) {
      make_edge(tbb::flow::output_port<0>(chains[parents[0]]), node);
    } else {
      auto& join = joins.emplace_back(*graph, [](continue_msg ready) noexcept { return ready; });
      for (const std::uint32_t parent : parents) {
        make_edge(tbb::flow::output_port<0>(chains[parent]), join);
      }
      make_edge(join, node);
    }
  }

  void run(std::uint32_t chain) {
    taking_over(&chains[chain]);
    const OnWorker mark(workers);
    body->start_chain(chain);
  }

  Workers& workers;
  graph::Adjacency successors;
  // Or it would join the caller's own oneTBB work, and be cancelled with it for good.
  tbb::task_group_context context{tbb::task_group_context::isolated};
  std::optional<tbb::flow::graph> graph;
  std::deque<ChainNode> chains;
  std::deque<JoinNode> joins;
  std::vector<std::uint32_t> roots;
  Body* body = nullptr;
};

Flow::Flow(Workers& workers, const graph::Adjacency& chain_edges)
    : nodes_(new Nodes{workers, chain_edges.reversed(chain_edges.rows())}) {
  // A graph belongs to the arena that it is made in. Another thread may be asked to make it.
  handing_over(this);
  workers.arenas().launch.execute([this] {
    taking_over(this);
    nodes_->graph.emplace(nodes_->context);
    handing_over(this);
  });
  taking_over(this);
  for (std::uint32_t chain = 0; chain < chain_edges.rows(); ++chain) {
    nodes_->add_chain(chain, chain_edges[chain]);
  }
  handing_over(&built);
}

Flow::~Flow() {
  nodes_->graph->wait_for_all();
  // That wait reads the graph's counter where ThreadSanitizer cannot see it; these do where it can.
  nodes_->graph->reserve_wait();
  nodes_->graph->release_wait();
}

void Flow::start(Body& body) {
  nodes_->body = &body;
  // From outside its arena, a put only leaves the task for whoever waits on the graph.
  nodes_->graph->reserve_wait();
  for (const std::uint32_t root : nodes_->roots) {
    nodes_->graph->reserve_wait();
    body.hand_over(root, [nodes = nodes_.get(), root] {
      if (nodes->workers.current() >= 0) {
        handing_over(&nodes->chains[root]);
        nodes->chains[root].try_put({});
      } else {
        nodes->body->start_chain(root);
      }
      nodes->graph->release_wait();
    });
  }
  nodes_->graph->release_wait();
}

void Flow::finish(std::uint32_t chain) {
  for (const std::uint32_t next : nodes_->successors[chain]) handing_over(&nodes_->chains[next]);
  Nodes::ChainNode& node = nodes_->chains[chain];
  if (nodes_->workers.current() >= 0) {
    tbb::flow::output_port<0>(node).try_put({});  // To this worker's own queue; others may steal.
  } else {
    node.gateway().try_put({});
  }
}

}  // namespace launcher::runtime
