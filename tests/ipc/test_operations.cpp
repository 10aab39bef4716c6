#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "launcher/launcher.hpp"

namespace {

using namespace launcher;

/// The other side of testing::Gate. It gives up in time for a failed test to end.
void pass_gate(const std::string& path) {
  std::ofstream(path + ".reached").close();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!std::filesystem::exists(path) && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// An operation of the CPU device with no buffers and one optional text field.
Operation operation(std::string name, const std::function<TaskFunction(std::string)>& prepare) {
  return {.name = std::move(name),
          .fields = {"text"},
          .infer = [](const OpCall&) { return OpSignature{}; },
          .cpu =
              [prepare](const OpCall& call, PrepareContext&) {
                const Value* text = find(call.fields, "text");
                return PreparedOp{prepare(text != nullptr ? text->as_string() : "")};
              }};
}

TaskFunction gate(const std::string& path) {
  return [path](const TaskContext& task) { task.stream.enqueue([path] { pass_gate(path); }); };
}

TaskFunction gate_in_prepare(const std::string& path) {
  pass_gate(path);
  return [](const TaskContext&) {};
}

TaskFunction fail(const std::string& message) {
  return [message](const TaskContext&) { throw Error(ErrorCode::kTaskFailed, message); };
}

TaskFunction fail_with_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return fail(name + "=" + (value != nullptr ? value : ""));
}

TaskFunction lose_device(const std::string& /*text*/) {
  return [](const TaskContext& task) {
    task.stream.enqueue([] { throw Error(ErrorCode::kDeviceLost, "a pretended fault"); });
  };
}

TaskFunction crash(const std::string& /*text*/) {
  return [](const TaskContext&) { std::raise(SIGKILL); };
}

}  // namespace

LAUNCHER_PLUGIN(registry) {
  registry.add(operation("gate", gate));
  registry.add(operation("gate_in_prepare", gate_in_prepare));
  registry.add(operation("fail", fail));
  registry.add(operation("fail_with_variable", fail_with_variable));
  registry.add(operation("lose_device", lose_device));
  registry.add(operation("crash", crash));
}
