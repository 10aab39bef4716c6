#include "tools/cli/engine.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

namespace launcher::cli {

Registry load_registry(const EngineArguments& arguments) {
  Registry registry;
  for (const std::string& plugin : arguments.plugins) registry.load_plugin(plugin);
  return registry;
}

void set_up_process() {
  // By default only 8 streams make progress at once.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  // An output past the limit on file size then fails its job, with a message.
  std::signal(SIGXFSZ, SIG_IGN);
#ifdef M_ARENA_MAX
  // glibc reserves 64 MiB of addresses for each thread, and oneTBB aborts if a stack finds none.
  if (rlimit limit{}; ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    ::mallopt(M_ARENA_MAX, 1);
  }
#endif
}

}  // namespace launcher::cli
