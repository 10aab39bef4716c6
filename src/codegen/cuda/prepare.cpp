// A fused task on a GPU.
#include <mutex>
#include <unordered_map>

#include "codegen/cuda/compile.hpp"
#include "codegen/source.hpp"
#include "ops/cuda/launch.hpp"
#include "ops/cuda/library.hpp"

namespace launcher::codegen {
namespace {

// The kernel of one source, loaded by the first thread to need it while the others wait.
class Module {
 public:
  cudaKernel_t load(const std::string& source, int ordinal) {
    const std::scoped_lock lock(mutex_);
    if (handle_ == nullptr) {
      const disk::Cache cache(disk::Cache::default_folder(), "fused");
      code_.bytes = compile(source, ops::cuda::architecture_of(ordinal), cache);
      handle_ = library_.emplace(code_, kEntry, ordinal).load(kEntry).handle;
    }
    return handle_;
  }

 private:
  std::mutex mutex_;  // Guards all that follows.
  ops::KernelCode code_{.name = "a fused kernel"};
  std::optional<ops::cuda::Library> library_;
  cudaKernel_t handle_ = nullptr;
};

// A device's modules. Past kMaxKept, those that no prepared task holds are unloaded.
class Modules {
 public:
  std::shared_ptr<Module> find(const std::string& source) {
    std::vector<std::shared_ptr<Module>> evicted;  // Unloading may wait: not under the lock.
    const std::scoped_lock lock(mutex_);
    if (const auto found = all_.find(source); found != all_.end()) return found->second;
    if (all_.size() >= kMaxKept) {
      for (auto& entry : all_) {
        if (entry.second.use_count() == 1) evicted.push_back(std::move(entry.second));
      }
      std::erase_if(all_, [](const auto& entry) { return entry.second == nullptr; });
    }
    return all_.emplace(source, std::make_shared<Module>()).first->second;
  }

 private:
  static constexpr std::size_t kMaxKept = 256;

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Module>> all_;  // Under mutex_.
};

}  // namespace

PreparedOp prepare_on_gpu(const std::shared_ptr<const Kernels>& kernels, PrepareContext& context) {
  const Source source = generate_source(kernels->front(), kernels->size(),
                                        ops::cuda::architecture_of(context.ordinal()));
  auto module = context.shared<Modules>()->find(source.text);
  const ops::cuda::Launch launch(module->load(source.text, context.ordinal()), source.threads,
                                 source.block_threads, kernels->size());
  return {[keep_loaded = std::move(module), kernels, launch,
           measures = source.measures](const TaskContext& task) {
    Arguments arguments;  // NOLINT(*-member-init): only what is packed is read.
    pack_arguments(*kernels, measures, task, arguments);
    launch(task, arguments);
  }};
}

}  // namespace launcher::codegen
