#pragma once

#include <unordered_map>

#include "program/instance.hpp"
#include "runtime/async.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::program {

/// Makes instances, keeps them between runs, and frees them. Any thread may call it.
class InstancePool {
 public:
  explicit InstancePool(runtime::Workers& workers);

  /// An idle instance of the form, if possible one that the program used before; or null.
  std::unique_ptr<Instance> take(const ProgramPtr& program, const Form& form);
  /// Short of memory, it frees every idle instance, then waits for other runs of the same form to
  /// leave theirs, and only then throws kOutOfMemory.
  runtime::Async make(const ProgramPtr& program, const Form& form, const Bindings& bindings,
                      std::unique_ptr<Instance>& made);
  /// One that the device `may_still_use` is neither lent again nor freed before the pool is.
  void give_back(const ProgramPtr& program, const Form& form, std::unique_ptr<Instance> instance,
                 bool may_still_use);

  /// Makes the form's idle instances surplus.
  void retire(const Form& form);
  /// Whether free_surplus() has anything to do.
  [[nodiscard]] bool has_surplus();
  /// Frees those whose plan is gone, and those past the limits. Not from a flow graph's node.
  /// Returns whether there were any.
  bool free_surplus();

  /// Memory for the caller. Short of it, it first frees every idle instance.
  std::shared_ptr<void> allocate(std::size_t size_bytes, Memory memory);

  [[nodiscard]] std::size_t device_bytes() const noexcept { return device_bytes_; }

 private:
  struct Idle {
    std::unique_ptr<Instance> instance;
    std::weak_ptr<const Form> form;
    std::weak_ptr<const Program::Impl> last_user;
  };
  struct Vacancy;

  std::unique_ptr<Instance> create(const Form& form, const Bindings& bindings);
  /// Under mutex_. Moves the surplus to the back, and returns where it starts.
  std::list<Idle>::iterator sort_out_surplus();
  void free_all();

  runtime::Workers& workers_;
  /// Memory that no Program holds, only cached plans, is kept up to this.
  std::size_t max_spare_bytes_;
  std::atomic<std::size_t> device_bytes_ = 0;
  /// Held while freeing, so that whoever is short of memory can wait for that to end.
  std::mutex freeing_;
  BriefMutex mutex_;
  // The rest is under mutex_.
  std::list<Idle> idle_;        // Newest first.
  std::size_t held_bytes_ = 0;  // By all instances, in any memory.
  std::size_t unchecked_ = 0;
  std::vector<std::pair<ProgramPtr, std::unique_ptr<Instance>>> abandoned_;
  std::unordered_map<const Form*, std::size_t> in_use_;
  std::vector<std::coroutine_handle<>> awaiting_vacancy_;
};

}  // namespace launcher::program
