#pragma once

// Loops as one would write them by hand in CUDA. Each function that is returned runs one to its
// end.

#include <functional>

namespace bench {

/// A WHILE node whose body is only the kernel that counts its rounds.
std::function<void()> bare_while(int rounds);

/// Conjugate gradients on device memory: one step is a CUDA graph of cuBLAS calls and fused
/// kernels, after which the host reads the residual. It returns the number of steps.
std::function<int()> solver_by_hand(const float* a, const float* b, float* x, int unknowns,
                                    float tolerance);

}  // namespace bench
