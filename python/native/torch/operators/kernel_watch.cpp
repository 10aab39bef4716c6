#include "torch/operators/kernel_watch.hpp"

#include <utility>

namespace launcher::pytorch {
namespace {

thread_local KernelWatch* innermost = nullptr;

}  // namespace

KernelWatch* KernelWatch::current() noexcept { return innermost; }

KernelWatch::KernelWatch(bool is_on_gpu)
    : outer_(std::exchange(innermost, this)), is_on_gpu_(is_on_gpu) {}

KernelWatch::~KernelWatch() { innermost = outer_; }

void KernelWatch::note(const Traits* traits, std::span<const c10::IValue> arguments) {
  if (traits == nullptr) {
    reads_values_ = true;
    return;
  }
  bool reads_gpu = false;
  bool reads_host = false;
  bool writes_gpu = false;
  bool writes_host = false;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position position) {
    if (traits->writes(arguments, position)) {
      (tensor.is_cpu() ? writes_host : writes_gpu) = true;
    } else {
      (tensor.is_cpu() ? reads_host : reads_gpu) = true;
    }
  });
  // On a GPU, a kernel is free to look at a number that it was given on the host.
  if (traits->kind_for(arguments) == Kind::kBarrier) reads_values_ |= reads_gpu || !is_on_gpu_;
  if (traits->name != "copy_") return;
  reads_values_ |= reads_gpu && writes_host;
  stages_on_host_ |= reads_host && writes_gpu;
}

}  // namespace launcher::pytorch
