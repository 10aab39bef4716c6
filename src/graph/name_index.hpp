#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace launcher::graph {

/// Finds items by names that are stored elsewhere. It is one flat table of 8 bytes an entry:
/// std::unordered_map leaves the cache on large graphs, which then cost more for each task.
class NameIndex {
 public:
  /// `name_of` gives the name of an item that was added.
  template <typename NameOf>
  [[nodiscard]] std::optional<std::uint32_t> find(std::string_view name,
                                                  const NameOf& name_of) const {
    if (slots_.empty()) return std::nullopt;
    const std::uint32_t hash = hash_of(name);
    for (std::size_t i = wrap(hash); slots_[i].item != kEmpty; i = wrap(i + 1)) {
      if (slots_[i].hash == hash && name_of(slots_[i].item) == name) return slots_[i].item;
    }
    return std::nullopt;
  }

  /// The name must be new.
  void add(std::string_view name, std::uint32_t item) {
    if (++count_ * 2 > slots_.size()) {
      std::vector<Slot> old(slots_.empty() ? 16 : slots_.size() * 2);
      old.swap(slots_);
      for (const Slot slot : old) {
        if (slot.item != kEmpty) place(slot);
      }
    }
    place({hash_of(name), item});
  }

 private:
  static constexpr std::uint32_t kEmpty = UINT32_MAX;

  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t item = kEmpty;
  };

  static std::uint32_t hash_of(std::string_view name) {
    return static_cast<std::uint32_t>(std::hash<std::string_view>{}(name));
  }
  [[nodiscard]] std::size_t wrap(std::size_t position) const {
    return position & (slots_.size() - 1);
  }

  void place(Slot slot) {
    std::size_t i = wrap(slot.hash);
    while (slots_[i].item != kEmpty) i = wrap(i + 1);
    slots_[i] = slot;
  }

  std::vector<Slot> slots_;  // A power of two, at most half full.
  std::size_t count_ = 0;
};

}  // namespace launcher::graph
