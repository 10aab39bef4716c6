// Runs a prepared DAG in the daemon, with its input and output in shared memory.
// Usage: client [SOCKET]
#include "ipc/client/client.hpp"

#include <iostream>

#include "ipc/socket/address.hpp"
#include "ipc/socket/shared_memory.hpp"

int main(int argc, char** argv) try {
  namespace ipc = launcher::ipc;
  auto client = ipc::Client::connect(ipc::resolve_address(argc > 1 ? argv[1] : "").path);
  const std::int64_t square = client.prepare({ipc::DagText{R"({
    "buffers": {"x": {"shape": [1]}},
    "tasks": [{"op": "mul", "in": ["x", "x"], "out": "y"}],
    "outputs": ["y"]})"}});

  const ipc::SharedMemory memory(sizeof(float));
  const ipc::Place place{client.share(memory.descriptor())};
  float& value = *memory.data<float>();
  value = 3;
  const ipc::Event job = client.call(
      ipc::RunRequest{square, {}, {.inputs = {{"x", place}}, .outputs = {{"y", place}}}});
  if (job.text("state") != "done") throw job.error();
  std::cout << "y = " << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
