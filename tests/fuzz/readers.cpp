// libFuzzer's way into the reader that LAUNCHER_FUZZ names. A reader may throw Error, and no more.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "ipc/protocol/requests.hpp"
#include "launcher/launcher.hpp"

namespace {

void read_dag(std::string_view text) {
  const launcher::Graph graph =
      launcher::read_dag(launcher::parse_json(text, "dag", launcher::guard_dag));
  static_cast<void>(launcher::describe_plan(graph));
  static_cast<void>(launcher::describe_fusion(graph));
}

// The file's first bytes choose among .npy, .npz and safetensors, and its length a type to ask for.
void read_arrays(std::string_view bytes) {
  static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("arrays", 0));
  std::ofstream(path, std::ios::binary) << bytes;
  launcher::ArrayFiles::Entry entry{.file = path, .usual_key = "a"};
  if (const std::size_t type = bytes.size() % 16;
      type <= static_cast<std::size_t>(launcher::DType::kUInt32)) {
    entry.dtype = static_cast<launcher::DType>(type);
  }
  const launcher::Array array = launcher::ArrayFiles().read(entry);
  if (!array.bytes().empty()) static_cast<void>(array.at(array.type().elements() - 1));
}

void read_request(std::string_view line) {
  launcher::ipc::RequestId id;
  const launcher::ipc::Request request = launcher::ipc::parse_request(line, id);
  static_cast<void>(launcher::ipc::encode_request(request, id));
}

auto* chosen_reader() {
  const char* variable = std::getenv("LAUNCHER_FUZZ");
  const std::string_view name = variable == nullptr ? "dag" : variable;
  if (name == "npy") return read_arrays;
  return name == "protocol" ? read_request : read_dag;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size_bytes) {
  static auto* const read = chosen_reader();
  try {
    read({bytes, size_bytes});
  } catch (const launcher::Error& error) {
    if (error.code() == launcher::ErrorCode::kInternal) throw;
  }
  return 0;
}
