#pragma once

#include <cstdint>

#include "kernels/kernels.hpp"
#include "launcher/task.hpp"

namespace launcher::ops::cuda {

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit;
}

/// How many elements make a pack.
inline std::int64_t pack_size(DType dtype) {
  return kernels::kPackBytes / static_cast<std::int64_t>(size_of(dtype));
}

/// One of our kernels with its grid: all of a launch but the arguments and the stream.
class Launch {
 public:
  /// Loads the kernel on the current device. `threads` is rounded up to whole blocks, and `copies`
  /// is the second dimension of the grid.
  Launch(kernels::Kernel kernel, std::int64_t threads, int block_threads = kernels::kBlockSize,
         std::size_t copies = 1);

  template <typename Args>
  void operator()(const TaskContext& context, const Args& args) const {
    enqueue(context.stream, context.early_launch, &args);
  }
  template <typename Args>
  void operator()(Stream stream, const Args& args) const {
    enqueue(stream, false, &args);
  }

 private:
  void enqueue(Stream stream, bool early, const void* args) const;

  kernels::Kernel kernel_;
  unsigned blocks_ = 0;
  unsigned block_threads_;
  unsigned copies_;
  /// False for code built for an older architecture, which lacks the wait.
  bool awaits_inputs_ = false;
};

}  // namespace launcher::ops::cuda
