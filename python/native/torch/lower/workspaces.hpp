#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace launcher::pytorch {

/// Of one size. A large one takes tens of megabytes.
inline constexpr std::size_t kMaxWorkspaces = 16;

struct WorkspaceUse {
  /// The earlier steps whose results it uses.
  std::vector<std::size_t> parents;
  bool needs_one = false;
};

/// Numbers a cuBLAS workspace, from 0, for each step that needs one. It opens `most` at most.
///
/// Steps that share a workspace run one after another. Counting each step as one unit of time, a
/// new workspace is opened only where sharing would lengthen the longest path.
std::vector<std::size_t> share_workspaces(std::span<const WorkspaceUse> steps, std::size_t most);

}  // namespace launcher::pytorch
