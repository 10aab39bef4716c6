#pragma once

#include <filesystem>
#include <string>

#include "ops/shared_library.hpp"

/// A member that points to the function `name` of the member `library`, with its declared type.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration.
#define LAUNCHER_IMPORT(name) decltype(::name)* name = library.find<decltype(::name)>(#name)

namespace launcher::ops::cuda {

/// The folder of the CUDA runtime library that this process uses.
std::filesystem::path toolkit_library_folder();

/// Opens a library of the CUDA toolkit, such as "cublasLt". They are not linked because loading
/// them costs every program time and memory at its start, used or not. Throws kUnsupported.
SharedLibrary open_toolkit_library(const std::string& name);

}  // namespace launcher::ops::cuda
