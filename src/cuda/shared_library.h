// Functions of libraries that are opened at run time, so that one build serves every machine.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace firesteel::cuda {

// Contexts, modules, functions, streams, events and NVRTC's programs are all pointers.
using Handle = void*;

// It is never closed.
inline void* open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

// A C function that gives 0 for success.
template <typename... Arguments>
class Function {
 public:
  Function(void* library, const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))) {
    if (address_ == nullptr) throw std::runtime_error(dlerror());
  }

  int attempt(Arguments... arguments) const { return address_(arguments...); }
  void operator()(Arguments... arguments) const {
    if (const int status = address_(arguments...); status != 0)
      throw std::runtime_error(name_ + (" failed with error " + std::to_string(status)));
  }

 private:
  const char* name_;
  int (*address_)(Arguments...);
};

}  // namespace firesteel::cuda
