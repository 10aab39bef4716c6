#include "ops/shared_library.hpp"

#include <dlfcn.h>

#include "launcher/text.hpp"

namespace launcher::ops {
namespace {

std::string last_failure() {
  const char* reason = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
  return reason != nullptr ? printable(reason) : "the dynamic loader gave no reason";
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& name, ErrorCode on_failure)
    : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)), on_failure_(on_failure) {
  if (handle_ == nullptr) throw Error(on_failure_, last_failure());
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) throw Error(on_failure_, last_failure());
  return address;
}

}  // namespace launcher::ops
