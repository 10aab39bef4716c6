#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "launcher/launcher.hpp"

namespace launcher::explaining {

/// A copy of the external buffers that a graph writes.
class Snapshot {
 public:
  /// Copies them as a run with `options` would find them. Blocks.
  Snapshot(Launcher& launcher, const Graph& graph, const RunOptions& options);

  /// Copies them back. Blocks.
  void restore() const;

 private:
  Launcher& launcher_;
  std::vector<std::shared_ptr<void>> copies_;
  // Empty if there is nothing to restore.
  std::optional<Program> restore_;
};

}  // namespace launcher::explaining
