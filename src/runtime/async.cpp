#include "runtime/async.hpp"

namespace launcher::runtime {
namespace {

// A callee that never suspends returns to its caller like a function, so that a loop of them takes
// no stack in any build. This is how it knows: its start is the innermost one on this thread.
struct Start {
  const Async::promise_type* callee;
  bool finished = false;
};
thread_local Start* innermost = nullptr;

}  // namespace

bool Async::await_suspend(std::coroutine_handle<> caller) const {
  self_.promise().caller = caller;
  Start start{&self_.promise()};
  Start* outer = std::exchange(innermost, &start);
  self_.resume();  // If it suspends, another thread may resume the caller and destroy *this.
  innermost = outer;
  return !start.finished;
}

void Async::promise_type::Finish::await_suspend(std::coroutine_handle<promise_type> self) noexcept {
  if (innermost != nullptr && innermost->callee == &self.promise()) {
    innermost->finished = true;
  } else {
    self.promise().caller.resume();
  }
}

}  // namespace launcher::runtime
