#include "device/fork.hpp"

#include <pthread.h>

#include <mutex>

#include "launcher/error.hpp"

namespace launcher::device {
namespace {

bool forked = false;  // Written only while the child has one thread.

}  // namespace

void watch_for_forks() {
  static std::once_flag watching;
  std::call_once(watching, [] { pthread_atfork(nullptr, nullptr, [] { forked = true; }); });
}

bool is_forked() noexcept { return forked; }

void refuse_if_forked() {
  if (!forked) return;
  throw Error(ErrorCode::kUnsupported,
              "this process was forked after a launcher was made, and threads do not survive "
              "fork(); fork first, or start processes afresh (in Python, by the \"spawn\" method)");
}

}  // namespace launcher::device
