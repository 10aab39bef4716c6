// The `kernel` operation on a GPU.
#include <mutex>
#include <optional>
#include <vector>

#include "device/cuda/check.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"
#include "ops/cuda/library.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/kernel/module_cache.hpp"
#include "ops/kernel/operation.hpp"
#include "ops/kernel/parameters.hpp"

namespace launcher::ops::cuda {
namespace {

using Kind = KernelCall::Argument::Kind;

// A module's library, made by the first thread to need it while the others wait.
struct CachedLibrary {
  std::shared_ptr<const KernelModule> module;
  std::mutex mutex;
  std::optional<Library> library;  // Under mutex.
};

using LibraryCache = ModuleCache<CachedLibrary>;

LoadedKernel load(CachedLibrary& cached, const std::string& entry, int ordinal) {
  const std::scoped_lock lock(cached.mutex);
  if (!cached.library) cached.library.emplace(cached.module->code, entry, ordinal);
  return cached.library->load(entry);
}

void check_call(const KernelCall& call, const LoadedKernel& kernel) {
  const std::size_t count = kernel.parameter_bytes.size();
  if (call.args.size() != count) {
    refuse("{} takes {} argument{}, not {}", quote(call.entry), count, count == 1 ? "" : "s",
           call.args.size());
  }
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_number = call.args[i].kind == Kind::kNumber;
    const std::size_t given = is_number ? size_of(call.args[i].dtype) : sizeof(void*);
    const std::string_view what = is_number ? to_string(call.args[i].dtype) : "a buffer's address";
    if (given != kernel.parameter_bytes[i]) {
      refuse("argument {} of {} has {} bytes, but {} has {}", i + 1, quote(call.entry),
             kernel.parameter_bytes[i], what, given);
    }
    if (kernel.parameter_types.size() == count &&
        misreads(kernel.parameter_types[i],
                 is_number ? std::optional(call.args[i].dtype) : std::nullopt)) {
      refuse("argument {} of {} has the type {}, but is given {}", i + 1, quote(call.entry),
             quote(kernel.parameter_types[i]), what);
    }
  }
  if (const unsigned threads = call.block[0] * call.block[1] * call.block[2];
      std::cmp_greater(threads, kernel.max_block_threads)) {
    refuse("{} allows at most {} threads in a block, not {}", quote(call.entry),
           kernel.max_block_threads, threads);
  }
  if (call.shared_bytes > kernel.max_shared_bytes) {
    refuse("{} can have at most {} \"shared_bytes\" on this GPU, not {}", quote(call.entry),
           kernel.max_shared_bytes, call.shared_bytes);
  }
}

void launch(cudaKernel_t kernel, const KernelCall& call, const TaskContext& context) {
  // The driver copies each argument from where it already lies.
  thread_local std::vector<void*> places;
  places.clear();
  for (const KernelCall::Argument& arg : call.args) {
    const void* place = &arg.value;
    if (arg.kind != Kind::kNumber) {
      const auto buffers = arg.kind == Kind::kRead ? context.reads : context.writes;
      place = static_cast<const void*>(&context.addresses[index_of(buffers[arg.value])]);
    }
    places.push_back(const_cast<void*>(place));
  }
  device::check(cudaLaunchKernel(kernel, dim3(call.grid[0], call.grid[1], call.grid[2]),
                                 dim3(call.block[0], call.block[1], call.block[2]), places.data(),
                                 call.shared_bytes, context.stream),
                "launching a kernel");
}

}  // namespace

PreparedOp user_kernel(const std::shared_ptr<const KernelModule>& module, KernelCall call,
                       PrepareContext& context) {
  auto cached = context.shared<LibraryCache>()->find(module, call.entry);
  const LoadedKernel kernel = load(*cached, call.entry, context.ordinal());
  check_call(call, kernel);
  return {[keep_loaded = std::move(cached), handle = kernel.handle,
           call = std::move(call)](const TaskContext& task) { launch(handle, call, task); }};
}

}  // namespace launcher::ops::cuda
