// The storages that a recording has met.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <stdexcept>

#include "torch/lower/trace.hpp"

namespace launcher::pytorch {

/// Why a call cannot be replayed. The message completes "it ...".
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A storage, or for an input the part of one that the call's tensors cover.
struct Region {
  [[nodiscard]] bool is_external() const { return input || fixed_address; }

  c10::Device device = c10::kCPU;
  std::int64_t size_bytes = 0;
  /// The whole storage, when it was met.
  const void* storage_address = nullptr;
  std::size_t storage_bytes = 0;
  std::int64_t start_bytes = 0;
  /// For an input: the first of the call's tensors in it, and the distance from that tensor's first
  /// element to the region's start.
  std::optional<std::size_t> input;
  std::int64_t input_start = 0;
  /// Set if it is the same memory on every call. `kept` then holds it, unless something else does.
  std::optional<const void*> fixed_address;
  c10::Storage kept;
  bool has_contents = false;
  bool is_written = false;
  /// Another storage may cover the same memory.
  bool is_exposed = false;
  /// Its value, while it is a constant number that can be passed as one.
  at::Tensor literal;
};

/// A region's position in `all` is its slot.
class Regions {
 public:
  /// A new region for all of the tensor's storage.
  std::size_t add(const at::Tensor& tensor);
  std::size_t add_captured(const at::Tensor& tensor);
  /// Those that share a storage share a region. The first is the call's tensor `first_index`.
  void add_inputs(std::span<const at::Tensor> tensors, std::size_t first_index = 0);
  /// The tensor gets a region when it is first used: as that input, or else as captured memory.
  /// False if its storage has been given another part already.
  bool expect(const at::Tensor& tensor, std::optional<std::size_t> input = std::nullopt);
  /// From now on `storage` stands for the slot, whose memory it has taken over.
  void rename(const c10::Storage& storage, std::size_t slot);

  /// The slot of a storage that has been used.
  [[nodiscard]] std::optional<std::size_t> known(const c10::StorageImpl* storage) const;
  /// The same, but an expected one is added on first sight.
  std::optional<std::size_t> find(const at::Tensor& tensor);
  /// Throws a Refusal if the tensor is not plain, or is in no region.
  View view(const at::Tensor& tensor);
  /// Forgets which storage is which, and lets go of those that are not captured.
  void close();

  Region& operator[](std::size_t slot) { return all[slot]; }
  const Region& operator[](std::size_t slot) const { return all[slot]; }

  std::vector<Region> all;

 private:
  struct Expected {
    at::Tensor tensor;
    std::optional<std::size_t> input;
  };

  ska::flat_hash_map<const c10::StorageImpl*, std::size_t> slots_;
  ska::flat_hash_map<const c10::StorageImpl*, Expected> expected_;
  // A weak reference frees the bytes but not the address, which so names one storage only.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> pins_;
};

/// Kernels choose their paths, and dropout its mask, by where a tensor is within this many bytes.
inline constexpr std::int64_t kAlignmentThatMatters = 16;

}  // namespace launcher::pytorch
