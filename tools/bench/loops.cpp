// Loops on the device, against the same written by hand.
#include <fmt/core.h>

#include <array>
#include <cmath>
#include <launcher/launcher.hpp>
#include <stdexcept>

#include "loop_baselines.hpp"
#include "report.hpp"
#include "sections.hpp"

namespace bench {
namespace {

using launcher::BufferId;
using launcher::Graph;
using launcher::Launcher;

constexpr std::int64_t kUnknowns = 1024;
constexpr double kTolerance = 1e-5;

// A matrix whose condition number is about 1,000, a right-hand side, and room for a solution.
struct System {
  explicit System(Launcher& engine)
      : memory(engine.allocate((kUnknowns + 2) * kUnknowns * sizeof(float))) {
    std::vector<float> ridge(kUnknowns * kUnknowns);
    for (std::size_t i = 0; i < ridge.size(); i += kUnknowns + 1) ridge[i] = 0.004F;
    Graph graph;
    const BufferId m =
        graph.buffer({kUnknowns, kUnknowns}, launcher::Random{1, 1 / std::sqrt(kUnknowns)});
    graph.add_op({.op = "matmul",
                  .in = {m, m, graph.buffer(launcher::Array({kUnknowns, kUnknowns}, ridge))},
                  .out = {graph.wrap(a(), {kUnknowns, kUnknowns})},
                  .fields = {{"transpose_a", true}}});
    graph.add_op({.op = "copy",
                  .in = {graph.buffer({kUnknowns}, launcher::Random{2})},
                  .out = {graph.wrap(b(), {kUnknowns})}});
    engine.run(graph);
  }

  [[nodiscard]] float* a() const { return static_cast<float*>(memory.get()); }
  [[nodiscard]] float* b() const { return a() + kUnknowns * kUnknowns; }
  [[nodiscard]] float* x() const { return b() + kUnknowns; }

  void require_solved(Launcher& engine) const {
    Graph graph;
    const BufferId ax =
        graph.op("matmul", {graph.wrap(a(), {kUnknowns, kUnknowns}), graph.wrap(x(), {kUnknowns})});
    graph.output(
        graph.op("max", {graph.op("abs", {graph.op("sub", {ax, graph.wrap(b(), {kUnknowns})})})}),
        "error");
    if (engine.run(graph).output("error").at(0) < 1e-2) return;
    throw std::runtime_error("conjugate gradients gave a wrong solution");
  }

  std::shared_ptr<void> memory;
};

Graph solver(const System& system, std::int64_t max_rounds) {
  Graph graph;
  const auto set = [&](BufferId to, const char* op, std::vector<launcher::Operand> in) {
    graph.add_op({.op = op, .in = std::move(in), .out = {to}});
  };
  const BufferId a = graph.wrap(system.a(), {kUnknowns, kUnknowns});
  const BufferId b = graph.wrap(system.b(), {kUnknowns});
  const BufferId x = graph.wrap(system.x(), {kUnknowns});
  set(x, "mul", {b, 0});
  const BufferId r = graph.op("copy", {b});
  const BufferId p = graph.op("copy", {b});
  const BufferId rr = graph.op("matmul", {r, r});
  const BufferId goal = graph.op("mul", {rr, kTolerance * kTolerance});
  const BufferId go = graph.op("greater", {rr, goal});
  graph.add_while(go, max_rounds, [&] {
    const BufferId ap = graph.op("matmul", {a, p});
    const BufferId alpha = graph.op("div", {rr, graph.op("matmul", {p, ap})});
    set(x, "add", {x, graph.op("mul", {alpha, p})});
    set(r, "sub", {r, graph.op("mul", {alpha, ap})});
    const BufferId next = graph.op("matmul", {r, r});
    set(p, "add", {r, graph.op("mul", {graph.op("div", {next, rr}), p})});
    set(rr, "copy", {next});
    set(go, "greater", {rr, goal});
  });
  return graph;
}

launcher::JobResult settle(Launcher& engine, const launcher::Program& program) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  launcher::JobResult result = engine.run(program);
  while (!result.settled && std::chrono::steady_clock::now() < end) result = engine.run(program);
  for (const std::string& warning : result.warnings) fmt::print("  warning: {}\n", warning);
  return result;
}

void conjugate_gradients(Launcher& engine, const System& system) {
  const launcher::Program program = engine.prepare(solver(system, 10 * kUnknowns));
  const launcher::JobResult settled = settle(engine, program);
  const auto by_hand = solver_by_hand(system.a(), system.b(), system.x(), kUnknowns, kTolerance);
  const auto check = [&] { system.require_solved(engine); };
  const std::vector<Timing> times = race(
      {{.run = [&] { engine.run(program); }, .after = check}, {.run = by_hand, .after = check}},
      30);
  print_time(fmt::format("launcher, {}{}, {} rounds", to_string(settled.mode),
                         settled.fused ? ", fused" : "", settled.loops[0].rounds),
             times[0]);
  print_time(fmt::format("a graph a step, by hand, {} rounds", by_hand()), times[1]);
  at_least("conjugate gradients: over a graph a step", times[1].median / times[0].median, 1.5);
}

void empty_loop(Launcher& engine) {
  constexpr int kRounds = 5000;
  Graph graph;
  graph.add_repeat(kRounds, {});
  const launcher::Program program = engine.prepare(graph);
  const auto ours = [&] {
    const launcher::JobResult result = engine.run(program, {.mode = launcher::Mode::kReplay});
    if (!result.warnings.empty()) throw std::runtime_error(result.warnings.front());
    if (result.loops[0].rounds != kRounds) throw std::runtime_error("the loop lost rounds");
  };
  const std::vector<Timing> times = race({{.run = ours}, {.run = bare_while(kRounds)}}, 15);
  print_time("launcher, 5,000 empty rounds", times[0], kRounds);
  print_time("a bare WHILE node", times[1], kRounds);
  at_most("an empty round: over a bare WHILE node's", times[0].median / times[1].median, 1.2);
}

// Each limit is a new one, so that no plan is found in the cache.
void planning_cost(Launcher& engine, const System& system) {
  std::int64_t fresh = 0;
  std::array<std::size_t, 2> peak_bytes{};
  const auto plan = [&](std::size_t which, std::int64_t rounds) -> Contender {
    return {.run = [&, which, rounds] {
      peak_bytes[which] = engine.prepare(solver(system, rounds + ++fresh)).peak_bytes();
    }};
  };
  const std::vector<Timing> times = race({plan(0, 10), plan(1, 1'000'000'000)}, 500);
  print_time("planning for hundreds of rounds", times[0]);
  print_time("planning for a billion", times[1]);
  at_most("planning time: a billion over hundreds", times[1].median / times[0].median, 1.1);
  at_most("memory: a billion over hundreds",
          static_cast<double>(peak_bytes[1]) / static_cast<double>(peak_bytes[0]), 1);
}

}  // namespace

void loops() {
  heading("Loops");
  Launcher engine({.device = "cuda:0", .store_choices = false});
  const System system(engine);
  conjugate_gradients(engine, system);
  empty_loop(engine);
  planning_cost(engine, system);
}

}  // namespace bench
