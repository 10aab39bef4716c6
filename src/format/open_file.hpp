#pragma once

#include <cstdio>
#include <memory>

namespace launcher::format {

struct CloseFile {
  void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace launcher::format
