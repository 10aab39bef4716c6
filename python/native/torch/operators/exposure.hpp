// Memory that something other than PyTorch's operators may touch at any time.
#pragma once

#include <c10/core/Storage.h>

namespace launcher::pytorch {

/// Notes that other code has been given the storage's address. Any thread may call it.
void expose(const c10::Storage& storage);

/// Whether it has been exposed, or belongs to another library, such as NumPy.
bool is_exposed(const c10::Storage& storage);

}  // namespace launcher::pytorch
