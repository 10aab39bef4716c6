#include "torch/intercept/stretches.hpp"

#include <c10/util/flat_hash_map.h>

#include <algorithm>

#include "torch/lower/placement.hpp"
#include "torch/operators/survey.hpp"
#include "torch/record/recorder.hpp"
#include "torch/run/copies.hpp"
#include "torch/run/program.hpp"

namespace launcher::pytorch {
namespace {

using Clock = std::chrono::steady_clock;

// A larger operand, such as a weight, is used where it is, and its address is part of the key.
constexpr std::int64_t kMaxCopiedBytes = 1 << 20;
// Making a graph costs about as much as this many launches of its operators.
constexpr int kSightingsToBuild = 8;
constexpr int kPatientSightingsToBuild = 2;
constexpr std::size_t kReplaysBeforeFusing = 64;
constexpr int kMostBuilds = 4;
constexpr std::size_t kMostGraphs = 512;
constexpr std::size_t kMostKeys = 8192;
// The arenas, and again the graphs' temporaries, may each take this part of what PyTorch has held.
constexpr std::size_t kPeakBytesPerByte = 10;
constexpr std::size_t kLeastAllowanceBytes = std::size_t{4} << 20U;
constexpr std::size_t kFirstArenaBytes = std::size_t{1} << 20U;
constexpr std::size_t kMostArenaBytes = std::size_t{64} << 20U;
constexpr std::chrono::microseconds kTimeOfALaunch{4};

void mix_values(Key& key, const Stack& values) {
  for_each_tensor(values, [&](const at::Tensor& number, Position /*position*/) {
    key.mix(std::string_view(static_cast<const char*>(number.const_data_ptr()), number.itemsize()));
  });
  for (const c10::IValue& value : values) {
    if (!may_hold_tensors(value)) mix_constant(key, {}, value);
  }
}

void run_recorded(Deferred& call, Recorder& recorder) {
  auto& regions = recorder.regions.all;
  std::size_t slot = regions.size();
  with_kernels_only(call.state, [&] {
    call.assemble();
    recorder.run(*call.traits, call.values, [&] { call.traits->handle.callBoxed(call.values); });
    call.deliver();
  });
  call.values.clear();
  for (const c10::Storage& output : call.outputs) {
    const auto made = std::ranges::find(regions.begin() + slot, regions.end(), output.data(),
                                        &Region::storage_address);
    if (made == regions.end()) recorder.refuse("made a result in another layout");
    if (recorder.refusal) return;
    slot = made - regions.begin();
    recorder.regions.rename(output, slot);
  }
}

}  // namespace

// The storages that some calls use, and all else that a graph of them would take as fixed.
class Stretches::Reading {
 public:
  struct Use {
    [[nodiscard]] std::int64_t size_bytes() const { return end - start; }
    [[nodiscard]] bool is_copied() const { return size_bytes() <= kMaxCopiedBytes; }
    [[nodiscard]] Place place() const {
      return {bytes_of(*storage) + start, size_bytes(), storage->device()};
    }
    /// Whether anything but these calls can still reach it.
    [[nodiscard]] bool is_wanted() const { return storage->use_count() > mentions; }

    c10::Storage* storage = nullptr;
    std::int64_t start = std::numeric_limits<std::int64_t>::max();
    std::int64_t end = 0;
    std::size_t mentions = 0;
    bool is_made = false;
  };

  explicit Reading(Calls calls) {
    c10::SmallVector<std::pair<std::size_t, std::int64_t>, 192> starts;
    for (Deferred* call : calls) {
      key.mix(call->key);
      key.mix(std::int64_t{call->state.no_tf32 ? 1 : 0});
      mix_values(key, call->values);
      for (Deferred::Input& input : call->inputs) {
        const auto [start, end] = input.layout.extent();
        Use& use = mention(input.storage);
        use.start = std::min(use.start, start - (start % kAlignmentThatMatters));
        use.end = std::max(use.end, end);
        starts.emplace_back(&use - uses.data(), start);
      }
      for (c10::Storage& output : call->outputs) {
        mention(output) = {&output, 0, static_cast<std::int64_t>(output.nbytes()), 1, true};
      }
    }
    for (const auto& [use, start] : starts) key.mix((use << 40U) + (start - uses[use].start));
    for (const Use& use : uses) {
      if (!use.is_made && !use.is_copied()) key.mix(use.place().address);
    }
  }

  Key key;
  std::vector<Use> uses;

 private:
  Use& mention(c10::Storage& storage) {
    const auto [found, is_new] = numbers_.emplace(storage.unsafeGetStorageImpl(), uses.size());
    if (is_new) uses.push_back({&storage});
    ++uses[found->second].mentions;
    return uses[found->second];
  }

  ska::flat_hash_map<const c10::StorageImpl*, std::size_t> numbers_;
};

struct Stretches::Stretch {
  /// What is done for one of a reading's uses.
  struct Part {
    /// It has been wanted afterwards, on some call.
    bool is_wanted = false;
    bool is_copied_in = false;
    bool is_copied_out = false;
    std::byte* address = nullptr;
  };

  /// Fixes where each use is: at its offset in the arena, or else where it is now.
  bool settle(const Reading& reading, std::span<const std::optional<std::size_t>> offsets,
              std::byte* arena, Regions& regions) {
    for (std::size_t i = 0; i < reading.uses.size(); ++i) {
      const Reading::Use& use = reading.uses[i];
      Region& region = regions[*regions.known(use.storage->unsafeGetStorageImpl())];
      if (region.size_bytes != use.size_bytes()) return false;
      Part& part = parts[i];
      part.is_copied_in = offsets[i] && !use.is_made;
      part.is_copied_out = offsets[i] && (use.is_made || region.is_written);
      part.address = offsets[i] ? arena + *offsets[i] : nullptr;
      if (offsets[i] || !use.is_made) {
        region.fixed_address = offsets[i] ? part.address : use.place().address;
      }
      region.is_written |= use.is_made;
    }
    return true;
  }

  std::vector<Part> parts;
  int sightings = 0;
  int builds = 0;
  int replays = 0;
  std::unique_ptr<TensorProgram> program;
};

Stretches::Stretches(bool is_patient, Fusion fusion) : is_patient_(is_patient), fusion_(fusion) {}

// The graphs wait for their last runs before the arenas go.
Stretches::~Stretches() { by_key_.clear(); }

void Stretches::launch(Calls calls, std::optional<c10::Stream> stream, std::size_t& launched) {
  // On the CPU a replay saves no launches, and the arena is in use on one stream only.
  if ((!stream && !is_patient_) || (!arenas_.empty() && stream != stream_)) return;
  stream_ = stream;
  const auto start = Clock::now();
  const Reading reading(calls);
  if (by_key_.size() == kMostKeys) {
    std::erase_if(by_key_, [](const auto& entry) { return !entry.second->program; });
  }
  std::unique_ptr<Stretch>& stretch = by_key_[reading.key];
  if (!stretch)
    stretch = std::make_unique<Stretch>(std::vector<Stretch::Part>(reading.uses.size()));
  bool is_served = stretch->program != nullptr;
  for (std::size_t i = 0; i < reading.uses.size(); ++i) {
    if (!reading.uses[i].is_made || !reading.uses[i].is_wanted()) continue;
    stretch->parts[i].is_wanted = true;
    is_served &= stretch->parts[i].is_copied_out;
  }
  if (is_served) {
    replay(*stretch, reading);
    launched = calls.size();
    replayed_operators += launched;
    savings_ += std::max<Clock::duration>((kTimeOfALaunch * launched) - (Clock::now() - start), {});
    return;
  }
  if (arenas_.empty()) measure_allowance();
  const int enough = is_patient_ ? kPatientSightingsToBuild : kSightingsToBuild;
  if (++stretch->sightings >= enough && stretch->builds < kMostBuilds && built < kMostGraphs) {
    build(*stretch, calls, reading, launched);
  }
}

// PyTorch's own figure for its peak may date from other work.
std::size_t Stretches::measure_allowance() {
  if (!stream_) return kMostArenaBytes;
  const std::size_t own_bytes = arena_bytes_ + pool_->size_bytes();
  const std::size_t bytes = gpu::allocated_bytes(stream_->device_index());
  peak_bytes_ = std::max(peak_bytes_, bytes - std::min(own_bytes, bytes));
  return std::max(peak_bytes_ / kPeakBytesPerByte, kLeastAllowanceBytes);
}

void Stretches::replay(Stretch& stretch, const Reading& reading) {
  Copies copies;
  for (std::size_t i = 0; i < reading.uses.size(); ++i) {
    const Stretch::Part& part = stretch.parts[i];
    if (!part.is_copied_in) continue;
    const Place from = reading.uses[i].place();
    copies.add({part.address, from.size_bytes, from.device}, from.address);
  }
  copies.flush();
  stretch.program->start({}, false)->finish();
  for (std::size_t i = 0; i < reading.uses.size(); ++i) {
    const Reading::Use& use = reading.uses[i];
    if (!stretch.parts[i].is_copied_out || (use.is_made && !use.is_wanted())) continue;
    c10::Storage& storage = *use.storage;
    if (use.is_made) storage.set_data_ptr_noswap(storage.allocator()->allocate(storage.nbytes()));
    copies.add(use.place(), stretch.parts[i].address);
  }
  copies.flush();
  constexpr int kReplaysToCapture = 3;
  if (++stretch.replays == kReplaysToCapture && stream_ && !stretch.program->is_direct()) {
    // It cannot be captured, and a job costs more than it saves.
    stretch.program.reset();
    stretch.builds = kMostBuilds;
    --built;
  }
}

void Stretches::build(Stretch& stretch, Calls calls, const Reading& reading,
                      std::size_t& launched) {
  if (stretch.program) {
    stretch.program.reset();
    --built;
  }
  const int builds = std::exchange(stretch.builds, kMostBuilds);  // Unless this one succeeds.
  const c10::Device device = stream_ ? stream_->device() : c10::Device(c10::kCPU);
  const std::size_t allowance = measure_allowance();
  std::size_t used_bytes = 0;
  std::size_t made_bytes = 0;  // All of it is held at once while the calls are recorded.
  std::vector<std::optional<std::size_t>> offsets(reading.uses.size());
  for (std::size_t i = 0; i < reading.uses.size(); ++i) {
    const Reading::Use& use = reading.uses[i];
    if (use.storage->device() != device) return;
    made_bytes += use.is_made ? use.size_bytes() : 0;
    if (use.is_made ? !stretch.parts[i].is_wanted : !use.is_copied()) continue;
    offsets[i] = std::exchange(used_bytes, used_bytes + aligned(use.size_bytes()));
  }
  const bool has_room = !arenas_.empty() && used_bytes < arenas_.back().nbytes();
  // Each is at least twice the last, so all together stay within twice the allowance.
  const std::size_t new_bytes =
      std::min({std::max(2 * used_bytes, kFirstArenaBytes), allowance, kMostArenaBytes});
  const bool may_add =
      used_bytes < new_bytes && (arenas_.empty() || new_bytes >= 2 * arenas_.back().nbytes());
  if ((!has_room && !may_add) || made_bytes > 2 * allowance) return;

  Recorder recorder;
  for (const Reading::Use& use : reading.uses) {
    if (use.is_made) continue;
    const at::Tensor bytes =
        make_tensor(*use.storage, {at::kByte, use.start, {use.size_bytes()}, {1}});
    recorder.regions.add_inputs({&bytes, 1});
  }
  for (; launched < calls.size(); ++launched) run_recorded(*calls[launched], recorder);
  if (recorder.refusal) return;

  try {
    if (!has_room) {
      arenas_.push_back(allocate_storage(static_cast<std::int64_t>(new_bytes), device));
      arena_bytes_ += new_bytes;
    }
    if (!stretch.settle(reading, offsets, bytes_of(arenas_.back()), recorder.regions)) return;
    Placement placed = place(recorder.regions, std::move(recorder.steps), {});
    placed.trace.random_total = recorder.random_total;
    const auto is_plain_task = [](const Step& step) { return step.kind == StepKind::kDevice; };
    if (placed.device != device || !std::ranges::all_of(placed.trace.steps, is_plain_task)) return;
    const std::size_t fuses_after = fusion_ == Fusion::kOn ? 1 : kReplaysBeforeFusing;
    stretch.program = std::make_unique<TensorProgram>(
        device, std::move(placed.trace),
        ProgramOptions{Mode::kReplay, Fusion::kOff, fusion_ == Fusion::kOff ? 0 : fuses_after,
                       Sharing::kStretch, pool_});
  } catch (const std::exception&) {
    return;  // It does not fit, and its operators go on being launched one by one.
  }
  if (stretch.program->held_bytes() > allowance) {
    stretch.program.reset();
    return;
  }
  stretch.builds = builds + 1;
  stretch.replays = 0;
  ++built;
}

}  // namespace launcher::pytorch
