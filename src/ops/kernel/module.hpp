#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "launcher/operation.hpp"

namespace launcher::ops {

/// A user's device code as it was when read. Nothing later goes back to the files.
struct KernelCode {
  /// CUDA C++; otherwise something that the driver loads.
  bool is_source = false;
  /// For messages.
  std::string name;
  std::string bytes;
  /// The text of each file that the source includes with quotes, by the name that it now uses:
  /// its path from the source's folder.
  std::map<std::string, std::string> headers;

  [[nodiscard]] std::size_t size_bytes() const noexcept {
    std::size_t total = bytes.size();
    for (const auto& header : headers) total += header.second.size();
    return total;
  }

  bool operator==(const KernelCode&) const = default;
};

/// While a module is held, equal code gives that same module. So its address stands for its
/// contents, in the cache of plans (through `operation`) and in that of compiled code.
struct KernelModule {
  KernelCode code;
  /// The `kernel` operation that launches from this module.
  Operation operation;
};

/// Any thread may call these. Files that are unchanged since a held module was made of them are
/// not read again. They throw kInvalidDag.
std::shared_ptr<const KernelModule> read_module(const std::filesystem::path& file);
/// Includes are relative to `directory`.
std::shared_ptr<const KernelModule> inline_module(const std::string& source,
                                                  const std::filesystem::path& directory);

}  // namespace launcher::ops
