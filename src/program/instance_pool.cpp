#include "program/instance_pool.hpp"

#include <algorithm>
#include <map>

namespace launcher::program {
namespace {

constexpr std::size_t kMaxIdle = 512;
constexpr std::size_t kFewIdle = 8;
constexpr std::size_t kJobsBetweenChecks = 64;
// Of the device's memory.
constexpr std::size_t kSpareFraction = 4;
// A burst of runs leaves an instance each. Past two of a kind, they share a small allowance.
constexpr std::ptrdiff_t kKeptOfAKind = 2;
constexpr std::size_t kMaxExtraBytes = std::size_t{128} << 20U;
// Even one without memory holds recordings, which take some of the device's.
constexpr std::size_t kMaxUnclaimedOfAKind = 16;
constexpr std::size_t kNegligibleBytes = kMaxExtraBytes / kMaxIdle;

}  // namespace

// Awaiting it waits for another run of the form to end, and tells whether there was one.
struct InstancePool::Vacancy {
  static bool await_ready() noexcept { return false; }
  bool await_suspend(std::coroutine_handle<> coroutine) {
    InstancePool& owner = *pool;
    const std::scoped_lock lock(owner.mutex_);
    busy = owner.in_use_.contains(form);
    if (busy) owner.awaiting_vacancy_.push_back(coroutine);
    return busy;
  }
  [[nodiscard]] bool await_resume() const noexcept { return busy; }

  InstancePool* pool;
  const Form* form;
  bool busy;
};

InstancePool::InstancePool(runtime::Workers& workers)
    : workers_(workers), max_spare_bytes_(workers.device().info().memory_bytes / kSpareFraction) {}

std::unique_ptr<Instance> InstancePool::take(const ProgramPtr& program, const Form& form) {
  const auto wanted = form.weak_from_this();
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(idle_, [&](const Idle& idle) {
    return same_owner(idle.last_user, program) && same_owner(idle.form, wanted);
  });
  if (found == idle_.end()) {
    // Taking one from a living program with other data would make the two reload theirs in turn.
    found = std::ranges::find_if(idle_, [&](const Idle& idle) {
      return same_owner(idle.form, wanted) &&
             (idle.last_user.expired() ||
              same_owner(idle.instance->holds_all_of, program->contents));
    });
  }
  if (found == idle_.end()) return nullptr;
  auto instance = std::move(found->instance);
  idle_.erase(found);
  ++in_use_[&form];
  return instance;
}

std::unique_ptr<Instance> InstancePool::create(const Form& form, const Bindings& bindings) {
  auto instance = std::make_unique<Instance>(form, bindings, workers_.device(), device_bytes_);
  const std::scoped_lock lock(mutex_);
  ++in_use_[&form];
  held_bytes_ += instance->size_bytes();
  return instance;
}

runtime::Async InstancePool::make(const ProgramPtr& program, const Form& form,
                                  const Bindings& bindings, std::unique_ptr<Instance>& made) {
  // More than one, since a run may have ended between our failing and our looking for it.
  constexpr int kFutileTries = 2;
  for (int tries = 0; !made; ++tries) {
    std::exception_ptr shortage;
    try {
      if (tries == 0) {
        made = create(form, bindings);
        co_return;
      }
      const std::scoped_lock lock(freeing_);
      made = take(program, form);
      if (made) co_return;
      free_all();
      made = create(form, bindings);
      co_return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOutOfMemory) throw;
      shortage = std::current_exception();
    }
    if (tries != 0) {
      Vacancy vacancy{this, &form, false};
      if (co_await vacancy) {
        tries = 0;
      } else if (tries >= kFutileTries) {
        std::rethrow_exception(shortage);
      }
    }
    co_await workers_.yield_to(runtime::Pool::kChores);
  }
}

void InstancePool::give_back(const ProgramPtr& program, const Form& form,
                             std::unique_ptr<Instance> instance, bool may_still_use) {
  const std::scoped_lock lock(mutex_);
  if (may_still_use) {
    abandoned_.emplace_back(program, std::move(instance));
  } else {
    idle_.push_front({std::move(instance), form.weak_from_this(), program});
  }
  if (--in_use_[&form] == 0) in_use_.erase(&form);
  for (const auto waiter : std::exchange(awaiting_vacancy_, {}))
    workers_.post(runtime::Pool::kChores, waiter);
}

std::list<InstancePool::Idle>::iterator InstancePool::sort_out_surplus() {
  auto surplus = idle_.end();
  std::size_t kept = 0;
  std::size_t spare_bytes = 0;
  std::size_t extra_bytes = 0;
  std::map<std::weak_ptr<const Form>, std::size_t, std::owner_less<>> unclaimed_counts;
  auto next = idle_.begin();
  for (std::size_t left = idle_.size(); left > 0; --left) {
    const auto idle = next++;
    const std::size_t size_bytes = idle->instance->size_bytes();
    const bool unclaimed = idle->last_user.expired();
    // Whoever lends memory to many programs also decides how many to keep.
    if (!unclaimed && idle->instance->only_borrows()) continue;
    const auto is_alike = [&](const Idle& other) {
      return same_owner(other.form, idle->form) &&
             (unclaimed || same_owner(other.last_user, idle->last_user));
    };
    const bool is_extra = size_bytes > kNegligibleBytes &&
                          std::count_if(idle_.begin(), idle, is_alike) >= kKeptOfAKind;
    const std::size_t spare = spare_bytes + (unclaimed ? size_bytes : 0);
    const std::size_t extra = extra_bytes + (is_extra ? size_bytes : 0);
    const bool is_one_of_many = unclaimed && idle_.size() > kMaxUnclaimedOfAKind &&
                                ++unclaimed_counts[idle->form] > kMaxUnclaimedOfAKind;
    if (idle->form.expired() || is_one_of_many || kept == kMaxIdle || spare > max_spare_bytes_ ||
        extra > kMaxExtraBytes) {
      idle_.splice(idle_.end(), idle_, idle);
      if (surplus == idle_.end()) surplus = idle;
    } else {
      ++kept;
      spare_bytes = spare;
      extra_bytes = extra;
    }
  }
  return surplus;
}

void InstancePool::retire(const Form& form) {
  const auto retired = form.weak_from_this();
  const std::scoped_lock lock(mutex_);
  for (Idle& idle : idle_) {
    if (same_owner(idle.form, retired)) idle = {std::move(idle.instance), {}, {}};
  }
}

bool InstancePool::has_surplus() {
  const std::scoped_lock lock(mutex_);
  // Looking through many small ones after every job would hold up the completion thread.
  const bool are_many_and_small =
      idle_.size() > kFewIdle && idle_.size() <= kMaxIdle && held_bytes_ <= kMaxExtraBytes;
  if (are_many_and_small && ++unchecked_ % kJobsBetweenChecks != 0) return false;
  return sort_out_surplus() != idle_.end();
}

bool InstancePool::free_surplus() {
  const std::scoped_lock freeing(freeing_);
  std::list<Idle> surplus;
  const std::scoped_lock lock(mutex_);
  surplus.splice(surplus.end(), idle_, sort_out_surplus(), idle_.end());
  for (const Idle& idle : surplus) held_bytes_ -= idle.instance->size_bytes();
  return !surplus.empty();
}

std::shared_ptr<void> InstancePool::allocate(std::size_t size_bytes, Memory memory) {
  try {
    return workers_.device().allocate(size_bytes, memory);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kOutOfMemory) throw;
  }
  const std::scoped_lock lock(freeing_);
  free_all();
  return workers_.device().allocate(size_bytes, memory);
}

void InstancePool::free_all() {
  std::list<Idle> all;
  const std::scoped_lock lock(mutex_);
  all.swap(idle_);
  for (const Idle& idle : all) held_bytes_ -= idle.instance->size_bytes();
}

}  // namespace launcher::program
