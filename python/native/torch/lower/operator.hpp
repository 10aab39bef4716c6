#pragma once

#include <c10/util/FunctionRef.h>

#include "torch/lower/trace.hpp"

namespace launcher::pytorch {

/// Where a slot is in one run.
struct Place {
  void* address = nullptr;
  std::int64_t size_bytes = 0;
  c10::Device device = c10::kCPU;
};

/// A storage over memory that something else keeps alive.
c10::Storage borrow(const Place& place);

/// Runs the step's kernel, whatever autograd, autocast or modes are active on this thread, and
/// leaves each product in its slot. Returns how many had to be copied there. Throws if a product
/// is not as recorded. It needs no GIL, and any number of threads may call it.
[[nodiscard]] std::size_t call_operator(const Step& step,
                                        c10::function_ref<Place(std::size_t slot)> locate);

}  // namespace launcher::pytorch
