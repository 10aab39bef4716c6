#pragma once

#include <string>
#include <vector>

#include "ops/kernel/module.hpp"

namespace launcher::ops::cuda {

struct CompiledKernel {
  /// A cubin; or PTX, for a GPU that is newer than the compiler.
  std::string image;
  /// The entry's mangled name.
  std::string symbol;
  /// Set by compile_for_user(), if the symbol does not show them: see parameter_types().
  std::vector<std::string> parameter_types;
};

/// Compiles CUDA C++ with NVRTC, which needs no GPU. `architecture` is 90 for sm_90.
/// Throws kCompileFailed with the compiler's log, kUnsupported if there is no NVRTC, or kStopping
/// if the process is exiting.
CompiledKernel compile(const KernelCode& code, const std::string& entry, int architecture,
                       const std::vector<std::string>& more_options = {});

/// The same, and it also finds the parameters of an `extern "C"` entry.
CompiledKernel compile_for_user(const KernelCode& code, const std::string& entry, int architecture);

/// Such as "13.0". Throws kUnsupported if there is no NVRTC.
std::string compiler_version();

}  // namespace launcher::ops::cuda
