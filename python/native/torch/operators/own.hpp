// Our own operators, which stand for work that a recording could not otherwise hold:
//
//   launcher::update_   a step of Adam or SGD, whose numbers are new each time
//   launcher::kernel_   a launch of a compiled kernel, such as Triton's
#pragma once

#include "torch/operators/layout.hpp"

namespace launcher::pytorch {

void define_own_operators();

/// Whether update_ can take these lists. Either list of moments may be empty.
bool can_update(const Tensors& parameters, const Tensors& gradients, const Tensors& first,
                const Tensors& second);

/// Fills a tensor of doubles, on the current stream if it is on a GPU.
void write_numbers(const at::Tensor& late, std::span<const double> numbers);

}  // namespace launcher::pytorch
