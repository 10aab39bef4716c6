#include "torch/lower/placement.hpp"

#include <algorithm>

namespace launcher::pytorch {
namespace {

// A larger input is used where it is, although a replay then needs its address to repeat.
constexpr std::int64_t kMaxCopiedInputBytes = std::int64_t{64} << 20U;
// Likewise a result: a larger one is written straight into memory that the caller gets.
constexpr std::int64_t kMaxCopiedResultBytes = std::int64_t{16} << 20U;

class Placer {
 public:
  Placer(const Regions& regions, const Exchange& exchange)
      : regions_(regions), exchange_(exchange), slots_(regions.all.size()) {}

  Placement place(Steps steps) && {
    const std::vector<std::size_t> wanted = exchange_.wanted_slots();
    drop_unused(steps, regions_, wanted);
    for (const std::size_t slot : wanted) note_device(slot);
    for (const Step& step : steps) {
      for (const std::size_t slot : step.operands) note_device(slot);
    }
    for (Step& step : steps) {
      declare(step, regions_, placed_.device.is_cuda());
      for (Step& other : step.instead) declare(other, regions_, placed_.device.is_cuda());
    }

    for (const std::size_t slot : exchange_.saved)
      pack(slot, block_for(Source::kFrame, is_on_host(slot)));
    add_results();
    for (const Step& step : steps) {
      for (const std::size_t slot : step.reads) provide(slot);
      for (const std::size_t slot : step.writes) provide(slot);
      for (const Step& other : step.instead) {
        for (const std::size_t slot : other.operands) provide(slot);
      }
    }
    // Slots whose bytes no step touches still say which device they are on.
    const std::array hollow{Slot{add({})}, Slot{add({.on_host = true})}};
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      trace().slots.push_back(slots_[slot].value_or(hollow[is_on_host(slot) ? 1 : 0]));
    }
    trace().steps = std::move(steps);
    note_frames();
    return std::move(placed_);
  }

 private:
  Trace& trace() { return placed_.trace; }
  [[nodiscard]] bool is_on_host(std::size_t slot) const {
    return regions_[slot].device != placed_.device;
  }

  void note_device(std::size_t slot) {
    const c10::Device device = regions_[slot].device;
    if (device.is_cpu()) return;
    if (placed_.device.is_cuda() && device != placed_.device) {
      throw Refusal("uses more than one GPU");
    }
    placed_.device = device;
  }

  std::size_t add(const Block& block) {
    trace().blocks.push_back(block);
    return trace().blocks.size() - 1;
  }

  std::size_t block_for(Source source, bool on_host) {
    std::optional<std::size_t>& block =
        (source == Source::kFrame ? frames_ : results_)[on_host ? 1 : 0];
    if (!block) block = add({.source = source, .on_host = on_host});
    return *block;
  }

  void pack(std::size_t slot, std::size_t block) {
    std::int64_t& size_bytes = trace().blocks[block].size_bytes;
    slots_[slot] = {block, aligned(size_bytes), regions_[slot].size_bytes};
    size_bytes = aligned(size_bytes) + regions_[slot].size_bytes;
  }

  void add_results() {
    std::map<std::size_t, std::size_t> first_in;
    std::vector<Result>& results = trace().results;
    for (const View& view : exchange_.results) {
      const std::size_t first = first_in.emplace(view.slot, results.size()).first->second;
      results.push_back({view, first});
      results[first].has_aliases = results.back().has_aliases = first != results.size() - 1;
      if (slots_[view.slot]) continue;
      const bool on_host = is_on_host(view.slot);
      pack(view.slot, regions_[view.slot].size_bytes > kMaxCopiedResultBytes
                          ? add({.source = Source::kFresh, .on_host = on_host})
                          : block_for(Source::kResults, on_host));
    }
  }

  void provide(std::size_t slot) {
    if (slots_[slot]) return;
    const Region& region = regions_[slot];
    Block block{.size_bytes = region.size_bytes, .on_host = is_on_host(slot)};
    if (const auto found = exchange_.earlier.find(slot); found != exchange_.earlier.end()) {
      const auto& [frame, frame_bytes, offset_bytes] = found->second;
      if (!earlier_frames_.contains(frame)) {
        earlier_frames_[frame] = add({Source::kEarlierFrame, frame_bytes, block.on_host, frame});
      }
      slots_[slot] = {earlier_frames_[frame], offset_bytes, region.size_bytes};
      return;
    }
    if (region.fixed_address) {
      block.source = Source::kCaptured;
      block.start = reinterpret_cast<std::intptr_t>(*region.fixed_address);
    } else if (region.input) {
      const bool stays = block.on_host || region.size_bytes > kMaxCopiedInputBytes;
      const auto moved = exchange_.inputs.find(slot);
      block.source = stays ? Source::kPinnedInput : Source::kInput;
      block.input = moved != exchange_.inputs.end() ? moved->second : *region.input;
      block.start = region.input_start;
      block.is_written = region.is_written;
    }
    slots_[slot] = {add(block), 0, region.size_bytes};
  }

  void note_frames() {
    const auto frames_before = [&](std::size_t block) {
      return static_cast<std::size_t>(std::ranges::count_if(
          frames_, [&](const auto& other) { return other && *other < block; }));
    };
    placed_.frame_count = frames_before(trace().blocks.size());
    for (const std::size_t slot : exchange_.saved) {
      const Slot& where = trace().slots[slot];
      placed_.saved[slot] = {frames_before(where.block), trace().blocks[where.block].size_bytes,
                             where.offset_bytes};
    }
  }

  const Regions& regions_;
  const Exchange& exchange_;
  Placement placed_;
  std::vector<std::optional<Slot>> slots_;
  std::array<std::optional<std::size_t>, 2> frames_;  // On the device, and on the host.
  std::array<std::optional<std::size_t>, 2> results_;
  std::map<std::size_t, std::size_t> earlier_frames_;
};

}  // namespace

std::vector<std::size_t> Exchange::wanted_slots() const {
  std::vector<std::size_t> wanted = saved;
  for (const View& view : results) wanted.push_back(view.slot);
  return wanted;
}

Placement place(const Regions& regions, Steps steps, const Exchange& exchange) {
  return Placer(regions, exchange).place(std::move(steps));
}

}  // namespace launcher::pytorch
