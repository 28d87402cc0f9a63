#include <dlfcn.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/library.hpp>

namespace lockstep::detail::os {

Library::Library(const std::vector<std::string>& candidates) {
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  fail("[load] {}; add its folder to LD_LIBRARY_PATH", dlerror());
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("[load] {}", dlerror());
  return address;
}

}  // namespace lockstep::detail::os
