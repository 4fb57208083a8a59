// NVIDIA's compiler as a library, which torch's CUDA wheel brings. It needs no device.
#pragma once

#include <vector>

#include "cuda/shared_library.h"

namespace firesteel::cuda {

class Nvrtc {
 public:
  explicit Nvrtc(const std::string& library) : library_(open_library(library)) {}

  static std::vector<std::string> options_for(int architecture);
  // All that decides a binary besides its source.
  [[nodiscard]] std::string settings_for(int architecture) const;
  // For any thread. An error has the compiler's log.
  [[nodiscard]] std::string compile(const std::string& source, int architecture) const;

 private:
  void* library_;
  Function<int*, int*> version_{library_, "nvrtcVersion"};
  Function<Handle*, const char*, const char*, int, const char**, const char**> create_{
      library_, "nvrtcCreateProgram"};
  Function<Handle, int, const char**> compile_{library_, "nvrtcCompileProgram"};
  Function<Handle, size_t*> log_size_{library_, "nvrtcGetProgramLogSize"};
  Function<Handle, char*> log_{library_, "nvrtcGetProgramLog"};
  Function<Handle, size_t*> binary_size_{library_, "nvrtcGetCUBINSize"};
  Function<Handle, char*> binary_{library_, "nvrtcGetCUBIN"};
  Function<Handle*> destroy_{library_, "nvrtcDestroyProgram"};
};

}  // namespace firesteel::cuda
