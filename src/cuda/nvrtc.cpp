#include "cuda/nvrtc.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>

namespace firesteel::cuda {

std::vector<std::string> Nvrtc::options_for(int architecture) {
  // A contracted product and sum would round once, where eager's two ops round twice.
  return {c10::str("--gpu-architecture=sm_", architecture), "--std=c++17", "--minimal",
          "--fmad=false"};
}

std::string Nvrtc::settings_for(int architecture) const {
  int major = 0, minor = 0;
  version_(&major, &minor);
  return c10::str("NVRTC ", major, '.', minor, ' ', c10::Join(" ", options_for(architecture)));
}

std::string Nvrtc::compile(const std::string& source, int architecture) const {
  Handle program = nullptr;
  create_(&program, source.c_str(), "firesteel.cu", 0, nullptr, nullptr);
  const auto destroy = c10::make_scope_exit([&] { destroy_.attempt(&program); });
  const std::vector<std::string> options = options_for(architecture);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const bool failed =
      compile_.attempt(program, static_cast<int>(pointers.size()), pointers.data()) != 0;
  size_t size = 0;
  (failed ? log_size_ : binary_size_)(program, &size);
  std::string bytes(size, '\0');
  (failed ? log_ : binary_)(program, bytes.data());
  if (failed) throw std::runtime_error(bytes);
  return bytes;
}

}  // namespace firesteel::cuda
