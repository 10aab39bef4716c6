#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "launcher/graph.hpp"

namespace launcher::testing {

/// A graph of functions that do nothing, over few buffers, so that most are overwritten. Some are
/// temporaries, and some tasks are on the host.
inline Graph random_structure(std::uint32_t seed, std::size_t tasks, std::int64_t elements = 64) {
  std::mt19937 random(seed);
  Graph graph;
  std::vector<BufferId> live;
  const std::size_t width = 2 + (random() % 80);
  live.reserve(width);
  for (std::size_t i = 0; i < width; ++i) live.push_back(graph.buffer({64}));
  for (std::size_t i = 0; i < tasks; ++i) {
    TaskSpec spec;
    for (std::size_t reads = random() % 3; reads > 0; --reads) {
      spec.reads.push_back(live[random() % width]);
    }
    BufferId& written = live[random() % width];
    if (random() % 2 == 0) written = graph.buffer({elements << (random() % 3)}, Temporary{});
    spec.writes = {written};
    if (i > 0 && random() % 8 == 0) spec.after = {static_cast<TaskId>(random() % i)};
    spec.traits.cost_us = static_cast<float>(random() % 50);
    if (random() % 16 == 0) {
      graph.add_host_task(spec, [](const TaskContext&) {});
    } else {
      graph.add_task(spec, [](const TaskContext&) {});
    }
  }
  return graph;
}

}  // namespace launcher::testing
