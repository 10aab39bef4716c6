// The reference workloads that fusing speeds up.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <launcher/plan.hpp>

#include "sections.hpp"
#include "systems.hpp"

namespace bench {
namespace {

using launcher::BufferId;
using launcher::Fusion;
using launcher::Graph;
using launcher::JobResult;
using launcher::Launcher;
using launcher::Mode;
using launcher::Random;
using launcher::Shape;

double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

// Runs the graph until `auto` has settled, and prints how long that took.
Runner settled(Launcher& launcher, const Graph& graph, Fusion fusion) {
  constexpr double kPatienceMs = 10'000;
  const auto start = std::chrono::steady_clock::now();
  auto run = [&launcher, fusion, program = launcher.prepare(graph)] {
    return launcher.run(program, {.fusion = fusion, .read_outputs = false});
  };
  JobResult result = run();
  const double first_ms = milliseconds_since(start);
  while (!result.settled && milliseconds_since(start) < kPatienceMs) result = run();
  fmt::print("         fusion {}: first result after {:.0f} ms; {} {}, {}, after {:.0f} ms\n",
             fusion == Fusion::kOff ? "off" : "auto", first_ms,
             result.settled ? "settled on" : "STILL TRYING", to_string(result.mode),
             result.fused ? "fused" : "unfused", milliseconds_since(start));
  return run;
}

// Gives the times unfused, with the defaults, and then those of `others`.
std::vector<Timing> race_fusion(Launcher& launcher, const Graph& graph,
                                const std::vector<Contender>& others = {}) {
  fmt::print("  {}: {} tasks, {} when fused\n", graph.name(), graph.task_count(),
             launcher::describe_fusion(graph).tasks);
  // A launcher of its own, so that neither finds the other's plan or measurements.
  Launcher plain({.device = "cuda:0", .threads = 8});
  std::vector<Contender> contenders{{settled(plain, graph, Fusion::kOff)},
                                    {settled(launcher, graph, Fusion::kAuto)}};
  contenders.insert(contenders.end(), others.begin(), others.end());
  auto times = race(contenders, 21);
  print_time("unfused", times[0]);
  print_time("auto", times[1]);
  at_most("auto over unfused", times[1].median / times[0].median, 1);
  return times;
}

std::vector<float> read(const float* address, std::size_t count) {
  std::vector<float> values(count);
  check(cudaMemcpy(values.data(), address, count * sizeof(float), cudaMemcpyDeviceToHost));
  return values;
}

void pipeline() {
  const Shape chunk{1000, 256, 256};
  constexpr std::size_t kPlane = std::size_t{256} * 256;
  constexpr std::size_t kChunks = 10;
  constexpr std::size_t kChunkFloats = 1000 * kPlane;
  constexpr std::size_t kBytes = kChunks * kChunkFloats * sizeof(float);
  const std::array memory{device_memory(kBytes), device_memory(kBytes)};
  auto* x = static_cast<float*>(memory[0].get());
  auto* y = static_cast<float*>(memory[1].get());
  Launcher launcher({.device = "cuda:0", .threads = 8});

  Graph fill;
  const BufferId values = fill.buffer(chunk, Random{1});
  Graph graph;
  graph.set_name("pipeline");
  const BufferId p = graph.buffer({256, 256}, Random{2});
  graph.output(p, "p");
  for (std::size_t i = 0; i < kChunks; ++i) {
    fill.add_op({.op = "add", .in = {values, i}, .out = {fill.wrap(x + i * kChunkFloats, chunk)}});
    const BufferId once = graph.op("mul", {graph.wrap(x + i * kChunkFloats, chunk), p});
    graph.add_op({.op = "mul", .in = {once, p}, .out = {graph.wrap(y + i * kChunkFloats, chunk)}});
  }
  launcher.run(fill, {.mode = Mode::kSerial});

  const auto stream = make_stream();
  const auto copy = [&] {
    check(cudaMemcpyAsync(y, x, kBytes, cudaMemcpyDeviceToDevice, stream.get()));
    check(cudaStreamSynchronize(stream.get()));
  };
  const auto times = race_fusion(launcher, graph, {{copy}});
  print_time("one read and write (cudaMemcpyAsync)", times[2]);
  at_most("auto over one read and write", times[1].median / times[2].median, 1.15);

  const JobResult result = launcher.run(graph, {.fusion = Fusion::kOn});
  const auto factors = result.output("p").values<float>();
  for (std::size_t end = kChunkFloats; end <= kChunks * kChunkFloats; end += kChunkFloats) {
    std::vector<float> wanted = read(x + end - kPlane, kPlane);
    for (std::size_t i = 0; i < kPlane; ++i) wanted[i] = wanted[i] * factors[i] * factors[i];
    if (read(y + end - kPlane, kPlane) != wanted)
      throw std::runtime_error("wrong result: pipeline");
  }
}

// As in examples/workloads/generate.py.
Graph lstm_graph() {
  constexpr std::int64_t kSteps = 100;
  constexpr std::int64_t kSize = 512;
  constexpr std::int64_t kBatch = 32;
  Graph graph;
  graph.set_name("lstm");
  const BufferId xs = graph.buffer({kSteps * kBatch, kSize}, Random{1});
  const BufferId w_ih = graph.buffer({kSize, 4 * kSize}, Random{2, 0.04});
  const BufferId w_hh = graph.buffer({kSize, 4 * kSize}, Random{3, 0.04});
  const BufferId bias = graph.buffer({4 * kSize}, Random{4});
  const auto part = [&](BufferId of, int axis, std::int64_t n, std::int64_t length) {
    return graph.op("slice", {of},
                    {{"axis", axis}, {"start", n * length}, {"stop", (n + 1) * length}});
  };
  BufferId h = graph.buffer({kBatch, kSize});
  BufferId c = h;
  for (std::int64_t step = 0; step < kSteps; ++step) {
    const BufferId x = part(xs, 0, step, kBatch);
    const BufferId gates =
        graph.op("add", {graph.op("matmul", {h, w_hh, bias}), graph.op("matmul", {x, w_ih})});
    const BufferId i = graph.op("sigmoid", {part(gates, 1, 0, kSize)});
    const BufferId f = graph.op("sigmoid", {part(gates, 1, 1, kSize)});
    const BufferId g = graph.op("tanh", {part(gates, 1, 2, kSize)});
    const BufferId o = graph.op("sigmoid", {part(gates, 1, 3, kSize)});
    c = graph.op("add", {graph.op("mul", {f, c}), graph.op("mul", {i, g})});
    h = graph.op("mul", {o, graph.op("tanh", {c})});
  }
  graph.output(h, "h");
  return graph;
}

// Those of tools/bench/torch_workloads.py.
Graph towers_graph(unsigned count) {
  constexpr std::int64_t kWidth = 256;
  Graph graph;
  graph.set_name(fmt::format("{} towers", count));
  const BufferId x = graph.buffer({32, kWidth}, Random{1});
  for (unsigned tower = 0, seed = 2; tower < count; ++tower) {
    BufferId h = x;
    for (int layer = 0; layer < 64; ++layer) {
      const BufferId weights = graph.buffer({kWidth, kWidth}, Random{seed++, 0.04});
      const BufferId bias = graph.buffer({kWidth}, Random{seed++, 0.04});
      h = graph.op("tanh", {graph.op("matmul", {h, weights, bias}, {{"transpose_b", true}})});
    }
    graph.output(h, tower == 0 ? "h" : fmt::format("h{}", tower));
  }
  return graph;
}

// It has an output "h".
void small_products(const Graph& graph) {
  Launcher launcher({.device = "cuda:0", .threads = 8});
  race_fusion(launcher, graph);
  const launcher::Array fused = launcher.run(graph, {.fusion = Fusion::kOn}).output("h");
  const launcher::Array plain = launcher.run(graph, {.fusion = Fusion::kOff}).output("h");
  const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-4F; };
  if (!std::ranges::equal(fused.values<float>(), plain.values<float>(), is_near)) {
    throw std::runtime_error("wrong result: " + graph.name());
  }
}

}  // namespace

void fusion() {
  heading("Fusion (whole calls; kernels are compiled afresh)");
  setenv("LAUNCHER_CACHE_DIR", "", 1);
  for (const Graph& graph : {towers_graph(2), towers_graph(8), lstm_graph()}) small_products(graph);
  pipeline();
}

}  // namespace bench
