#include <iostream>
#include <launcher/launcher.hpp>

int main() {
  launcher::Graph graph;
  const auto x = graph.buffer({32, 256}, launcher::Fill{1});
  const auto w1 = graph.buffer({256, 256}, launcher::Fill{0.01});
  const auto w2 = graph.buffer({256, 256}, launcher::Fill{0.02});
  const auto left = graph.op("tanh", {graph.op("matmul", {x, w1})});
  const auto right = graph.op("matmul", {x, w2});  // Independent of `left`: it runs beside it.
  graph.output(graph.op("add", {left, right}), "y");

  launcher::Launcher launcher;  // The GPU, or else the CPU.
  std::cout << "y[0] = " << launcher.run(graph).output("y").at(0) << '\n';
}
