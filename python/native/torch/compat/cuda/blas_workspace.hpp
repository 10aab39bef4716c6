// PyTorch keeps two workspaces, cuBLAS's and cuBLASLt's, for each pair of a thread's handle and a
// stream. These classes change the pair that is current. Unless keeps_workspaces(), there are no
// pairs, and an operator allocates the one that it needs.
#pragma once

#include <c10/core/Allocator.h>

#include <array>
#include <optional>
#include <span>
#include <tuple>

#include "torch/compat/gpu.hpp"

namespace launcher::pytorch::gpu {

using WorkspaceKey = std::tuple<void*, void*>;
/// With its size, which PyTorch keeps from 2.13 on.
using Workspace = std::pair<at::DataPtr, std::size_t>;

/// Has PyTorch allocate both now, if it has not yet.
void make_workspaces(c10::DeviceIndex device);

/// Points this thread's at those that another thread has for the same stream, if there are any.
/// Work on one stream does not overlap, and PyTorch drops all entries together.
void borrow_workspaces(c10::DeviceIndex device);

/// For a product that has allocated its workspace, which it does last: takes that out of the
/// allocations, unless another could be mistaken for it.
void find_passing_workspace(Observation& seen);

/// Finds out what one operator does with cuBLAS. It takes the workspaces away, so that the operator
/// has to make new ones, and marks those to see whether they are written. A product is known to use
/// cuBLAS, so it keeps the workspaces that are there.
class WorkspaceTrial {
 public:
  WorkspaceTrial(c10::DeviceIndex device, bool is_product);
  WorkspaceTrial(const WorkspaceTrial&) = delete;
  WorkspaceTrial& operator=(const WorkspaceTrial&) = delete;
  ~WorkspaceTrial();

  /// For each allocation of the operator's, as it is made.
  void note(void* address, std::size_t size_bytes) const;
  /// Takes the workspaces out of the allocations. It waits for the operator if that used cuBLAS.
  void conclude(Observation& seen) const;

 private:
  WorkspaceKey key_;
  bool is_product_;
  void* kept_ = nullptr;
  std::array<std::optional<Workspace>, 2> saved_;
};

/// Has one operator use `memory` as its workspaces. Operators that are captured on one stream may
/// run at once, so they cannot share the stream's own.
///
/// Before every product PyTorch tells cuBLAS that it has the usual size, 32 MiB on Hopper. If
/// `memory` holds only cuBLASLt's, that has to be corrected before the launch. So PyTorch is left
/// to find no workspace and allocate one. take() fills the table first, which makes PyTorch free
/// its allocation just after it has told cuBLAS, and give_back() then tells cuBLAS the truth.
class LentWorkspace {
 public:
  /// `memory` and `classic` are as in Environment.
  LentWorkspace(c10::DeviceIndex device, std::span<std::byte> memory, void* classic);
  LentWorkspace(const LentWorkspace&) = delete;
  LentWorkspace& operator=(const LentWorkspace&) = delete;
  ~LentWorkspace();

  /// For the operator's AllocatorHook to call. Null if the allocation is not of a workspace.
  void* take(std::size_t size_bytes);
  void give_back(void* address) noexcept;

 private:
  c10::Device device_;
  WorkspaceKey key_;
  void* lt_;
  std::span<std::byte> classic_;
  bool is_taken_ = false;
};

}  // namespace launcher::pytorch::gpu
