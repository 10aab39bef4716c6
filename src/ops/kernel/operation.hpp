#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "launcher/kernel.hpp"
#include "ops/kernel/module.hpp"

namespace launcher::ops {

/// A launch without its module and addresses: what the fields of a `kernel` call hold.
struct KernelCall {
  struct Argument {
    enum class Kind : std::uint8_t { kRead, kWritten, kNumber };
    Kind kind = Kind::kNumber;
    /// A position among the task's reads or writes, or the bytes of a number.
    std::uint64_t value = 0;
    DType dtype{};
  };

  std::string entry;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  std::size_t shared_bytes = 0;
  std::vector<Argument> args;
};

/// The `kernel` operation for one module. The registry's has none, and only checks calls.
Operation kernel_operation(std::weak_ptr<const KernelModule> module);

/// launcher::add_kernel(), with the includes of an inline source relative to `directory`.
/// `on_file` is told of the module's file, and of each that it includes.
TaskId add_kernel(Graph& graph, const KernelSpec& spec, const std::filesystem::path& directory,
                  const std::function<void(const std::filesystem::path&)>& on_file = {});

}  // namespace launcher::ops
