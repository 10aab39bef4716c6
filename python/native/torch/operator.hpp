#pragma once

#include <memory>
#include <span>

#include "torch/trace.hpp"

namespace c10 {
class OperatorHandle;
}

namespace launcher::pytorch {

/// Where a slot is in one run.
struct Place {
  void* address = nullptr;
  std::int64_t size_bytes = 0;
  c10::Device device = c10::kCPU;
};

/// A storage over memory that something else keeps alive.
c10::Storage borrow(const Place& place);
/// A tensor with no history.
at::Tensor make_tensor(c10::Storage storage, const View& view);
/// The schema of an operator, which lives as long as the process. Throws if there is none.
const c10::FunctionSchema& find_schema(const std::string& name, const std::string& overload);

/// A step, ready to be called through PyTorch's dispatcher. It needs no GIL, and any number of
/// threads may call it.
class Operator {
 public:
  /// The step must outlive it.
  explicit Operator(const Step& step);

  /// Runs the kernel itself, whatever autograd, autocast or modes are active on this thread, and
  /// leaves each product in its slot. Returns how many had to be copied there. Throws if a product
  /// is not as recorded.
  [[nodiscard]] std::size_t call(c10::function_ref<Place(std::size_t slot)> locate) const;

 private:
  const Step* step_;
  std::shared_ptr<const c10::OperatorHandle> handle_;
};

}  // namespace launcher::pytorch
