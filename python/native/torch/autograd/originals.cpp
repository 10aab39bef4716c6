#include "torch/autograd/originals.hpp"

#include <ATen/ops/equal.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/variable.h>

#include "torch/compat/nodes.hpp"
#include "torch/intercept/session.hpp"
#include "torch/operators/exposure.hpp"

namespace launcher::pytorch {
namespace {

// Copying more of its variables on every call would cost a function more than a replay saves.
constexpr std::size_t kMostCopiedBytes = 1U << 20U;
constexpr std::size_t kFirstSweep = 64;

const c10::VariableVersion& counter_of(const at::Tensor& tensor) {
  return torch::autograd::impl::version_counter(tensor);
}

struct Registry {
  struct Alias {
    /// An alias and its views share one, so they are gone once ours is the only one.
    c10::VariableVersion version;
    bool has_twin = false;
  };

  static Registry& get() {
    static Registry& registry = *new Registry;  // Histories may outlive the statics.
    return registry;
  }

  [[nodiscard]] bool may_change_unseen(const at::Tensor& tensor) const {
    const auto [first, last] = aliases.equal_range(storage_of(tensor));
    return is_exposed(tensor.storage()) || std::any_of(first, last, [&](const auto& entry) {
             const auto& [version, has_twin] = entry.second;
             return !version.unique() &&
                    (has_twin || identity_of(version) != identity_of(counter_of(tensor)));
           });
  }

  std::mutex mutex;
  std::list<Originals*> all;
  std::unordered_multimap<const c10::StorageImpl*, Alias> aliases;
  std::size_t sweep_at = kFirstSweep;
};

c10::Storage copy_extent(const c10::Storage& storage, const Layout& layout, Copies& copies) {
  const auto [first, last] = layout.extent();
  c10::Storage copy = allocate_storage(last - first, storage.device());
  copies.add({bytes_of(copy), last - first, storage.device()}, bytes_of(storage) + first);
  return copy;
}

void write_extent(const c10::Storage& storage, const Layout& layout, const c10::Storage& from) {
  const auto [first, last] = layout.extent();
  Copies copies;
  // Unlike bytes_of(), this parts it from any lazy clone.
  auto* bytes = static_cast<std::byte*>(storage.mutable_data());
  copies.add({bytes + first, last - first, storage.device()}, from.data());
  copies.flush();
}

bool fits(const c10::Storage& storage, const Layout& layout) {
  return std::cmp_less_equal(layout.extent().second, storage.nbytes());
}

}  // namespace

bool Originals::Entry::has_changed() const {
  if (!copy || !fits(held, layout)) return false;
  const auto [first, last] = layout.extent();
  const auto bytes_in = [count = last - first](const c10::Storage& memory, std::int64_t start) {
    return make_tensor(memory, {at::kByte, start, {count}, {1}});
  };
  bool is_same = true;
  with_kernels_only(
      {}, [&, start = first] { is_same = at::equal(bytes_in(held, start), bytes_in(copy, 0)); });
  return !is_same;
}

Originals::Originals(Derivative& derivative, const Tensors& arguments, const Tensors& ends)
    : derivative_(derivative), first_end_(arguments.size() + derivative.variables.size()) {
  const auto enter = [&](std::size_t number, const at::Tensor& tensor) -> Entry& {
    return entries_
        .emplace(number, Entry{tensor.unsafeGetTensorImpl(), tensor.storage().getWeakStorageImpl(),
                               Layout::of(tensor)})
        .first->second;
  };
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  Copies copies;
  std::size_t variable_bytes = 0;
  for (const std::size_t number : derivative.log.externals()) {
    const bool is_variable = number >= arguments.size();
    const at::Tensor& tensor =
        is_variable ? derivative.variables[number - arguments.size()] : arguments[number];
    if (!is_variable) enter(number, tensor);
    if (!(derivative.log.is_statistic(number) || registry.may_change_unseen(tensor)) ||
        (is_variable && derivative.unwritten.count(storage_of(tensor)) == 0)) {
      continue;
    }
    Entry& entry = enter(number, tensor);
    entry.held = tensor.storage();
    entry.copy = copy_extent(entry.held, entry.layout, copies);
    if (is_variable) variable_bytes += entry.copy.nbytes();
  }
  copies.flush();
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (derivative.ends[i].is_saved) enter(first_end_ + i, ends[i]);
  }
  if (variable_bytes > kMostCopiedBytes) derivative.has_been_bypassed = true;
  place_ = registry.all.insert(registry.all.end(), this);
}

Originals::~Originals() {
  const std::scoped_lock lock(Registry::get().mutex);
  Registry::get().all.erase(place_);
}

void Originals::enter_variables(const c10::StorageImpl* storage) {
  if (derivative_.unwritten.count(storage) == 0) return;
  const std::size_t first = first_end_ - derivative_.variables.size();
  for (const std::size_t number : derivative_.log.externals()) {
    if (number < first) continue;
    const at::Tensor& tensor = derivative_.variables[number - first];
    if (storage_of(tensor) != storage) continue;
    entries_.emplace(number, Entry{tensor.unsafeGetTensorImpl(),
                                   tensor.storage().getWeakStorageImpl(), Layout::of(tensor)});
  }
}

bool Originals::lacks(const c10::StorageImpl* storage) {
  enter_variables(storage);
  return std::ranges::any_of(entries_, [&](const auto& numbered) {
    return numbered.second.storage._unsafe_get_target() == storage && !numbered.second.copy;
  });
}

void Originals::preserve(const c10::Storage& storage) {
  Registry& registry = Registry::get();
  const c10::StorageImpl* key = storage.unsafeGetStorageImpl();
  std::unique_lock lock(registry.mutex);
  if (std::ranges::none_of(registry.all, [&](Originals* it) { return it->lacks(key); })) return;
  lock.unlock();
  // While a call is recorded its operators run at once, and a pause would end the recording.
  std::optional<Pause> pause;
  if (const Session* session = Session::current();
      session == nullptr || session->listener() == nullptr) {
    pause.emplace("a tensor's .data");
  }
  const std::scoped_lock relocked(registry.mutex);
  Copies copies;
  std::map<std::pair<std::int64_t, std::int64_t>, c10::Storage> by_extent;
  for (Originals* it : registry.all) {
    if (!it->lacks(key)) continue;
    for (auto& [number, entry] : it->entries_) {
      if (entry.storage._unsafe_get_target() != key || entry.copy || !fits(storage, entry.layout))
        continue;
      c10::Storage& copy = by_extent[entry.layout.extent()];
      if (!copy) copy = copy_extent(storage, entry.layout, copies);
      entry.held = storage;
      entry.copy = copy;
    }
  }
  copies.flush();
}

void Originals::note_alias(const at::Tensor& alias, bool has_twin) {
  preserve(alias.storage());
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  auto& aliases = registry.aliases;
  const auto is_gone = [](const auto& entry) { return entry.second.version.unique(); };
  for (auto [entry, last] = aliases.equal_range(storage_of(alias)); entry != last;) {
    // Two entries for one version would keep each other for ever.
    if (identity_of(entry->second.version) == identity_of(counter_of(alias))) {
      entry->second.has_twin |= has_twin;
      return;
    }
    entry = is_gone(*entry) ? aliases.erase(entry) : std::next(entry);
  }
  if (aliases.size() >= registry.sweep_at) {
    std::erase_if(aliases, is_gone);
    registry.sweep_at = (2 * aliases.size()) + kFirstSweep;
  }
  aliases.emplace(storage_of(alias), Registry::Alias{counter_of(alias), has_twin});
}

void Originals::note_move(const at::Tensor& tensor, const at::Tensor& value) {
  Tensors dropped;  // Freeing NumPy's memory runs Python.
  const std::scoped_lock lock(Registry::get().mutex);
  for (Originals* it : Registry::get().all) {
    it->enter_variables(storage_of(tensor));
    for (auto& [number, entry] : it->entries_) {
      const c10::StorageImpl* storage = entry.moved_to.defined()
                                            ? storage_of(entry.moved_to)
                                            : entry.storage._unsafe_get_target();
      // Eager's graph holds a result's data, and not the result.
      if (number >= it->first_end_ || entry.identity != tensor.unsafeGetTensorImpl() ||
          storage != storage_of(tensor)) {
        continue;
      }
      if (!entry.held) entry.held = tensor.storage();
      dropped.push_back(std::exchange(entry.moved_to, value.tensor_data()));
    }
  }
}

bool Originals::needs_rebuilding() const {
  std::vector<Entry> copied;
  {
    const std::scoped_lock lock(Registry::get().mutex);
    for (const auto& [number, entry] : entries_) {
      if (entry.moved_to.defined()) return true;
      if (number >= first_end_ && entry.copy) copied.push_back(entry);
    }
  }
  return std::ranges::any_of(copied, &Entry::has_changed);
}

Tensors Originals::rebuild(Tensors externals,
                           c10::function_ref<Tensors(const Tensors&)> run) const {
  std::unique_lock lock(Registry::get().mutex);
  const std::map<std::size_t, Entry> entries = entries_;
  lock.unlock();
  std::vector<std::pair<const Entry*, c10::Storage>> changed;
  std::vector<std::pair<at::Tensor, at::Tensor>> moved;
  Copies copies;
  for (std::size_t i = 0; i < externals.size(); ++i) {
    const auto found = entries.find(derivative_.log.externals()[i]);
    if (found == entries.end()) continue;
    const Entry& entry = found->second;
    if (entry.has_changed())
      changed.emplace_back(&entry, copy_extent(entry.held, entry.layout, copies));
    if (!entry.moved_to.defined()) continue;
    externals[i].unsafeGetTensorImpl()->shallow_copy_from(
        make_tensor(entry.held, entry.layout).getIntrusivePtr());
    moved.emplace_back(externals[i], entry.moved_to);
  }
  copies.flush();

  // The old values go back in place, since the new graph must refer to that very memory.
  Tensors ends;
  {
    const auto restore = c10::make_scope_exit([&] {
      for (const auto& [entry, present] : changed)
        write_extent(entry->held, entry->layout, present);
    });
    for (const auto& [entry, present] : changed)
      write_extent(entry->held, entry->layout, entry->copy);
    ends = run(externals);
  }
  for (const auto& [external, value] : moved)
    external.unsafeGetTensorImpl()->shallow_copy_from(value.getIntrusivePtr());
  for (auto end = entries.lower_bound(first_end_); end != entries.end(); ++end) {
    if (!end->second.has_changed()) continue;
    const at::Tensor& rebuilt = ends[end->first - first_end_];
    with_kernels_only({}, [&] {
      make_tensor(rebuilt.storage(), Layout::of(rebuilt))
          .copy_(make_tensor(end->second.held, end->second.layout));
    });
  }
  return ends;
}

}  // namespace launcher::pytorch
