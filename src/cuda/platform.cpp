#include "cuda/platform.h"

#include <unistd.h>

#include "cuda/module.h"
#include "cuda/source.h"
#include "cuda/tuning.h"
#include "graph/faults.h"

namespace firesteel::cuda {
namespace {

std::atomic<Platform*> current_platform = nullptr;

}  // namespace

Platform::Platform(Setup setup) : setup_(std::move(setup)), cache_(setup_.cache_folder) {}

Platform* Platform::current() { return current_platform; }

void Platform::replace(std::optional<Setup> setup) {
  Platform* old = current_platform.exchange(setup ? new Platform(std::move(*setup)) : nullptr);
  if (old != nullptr) old->stop_compiling();
}

const std::string& Platform::failure() {
  std::call_once(is_opened_, [&] {
    try {
      driver_ = std::make_unique<Driver>(setup_.driver, setup_.torch_cuda);
      nvrtc_ = std::make_unique<Nvrtc>(setup_.nvrtc);
    } catch (const std::runtime_error& error) {
      failure_ = error.what();
    }
  });
  return failure_;
}

Module& Platform::module_for(const std::string& text, c10::Device device) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Module>& known = modules_[{device.index(), text}];
  if (known) return *known;
  if (!compilers_) {
    compilers_ = std::make_unique<c10::ThreadPool>(
        std::clamp(std::thread::hardware_concurrency() / 2, 1U, kMostCompilerThreads));
    process_of_compilers_ = getpid();
  }
  auto made = std::make_unique<Module>(*driver_);
  if (process_of_compilers_ == getpid()) {
    compilers_->run([this, &module = *made, text, device] { compile(module, text, device); });
  } else {
    made->retire("a forked process has no threads to compile on");
  }
  known = std::move(made);
  return *known;
}

void Platform::compile(Module& module, const std::string& text, c10::Device device) const {
  if (is_stopped_) return module.retire("the process is exiting");
  try {
    const int architecture = driver_->architecture_of(device);
    const std::string source = prelude() + text,
                      key = nvrtc_->settings_for(architecture) + '\n' + source;
    std::optional<std::string> binary = cache_.find(key);
    if (!binary) cache_.keep(key, binary.emplace(nvrtc_->compile(source, architecture)));
    module.take_binary(std::move(*binary));
  } catch (const std::exception& error) {
    module.retire("it does not compile: " + first_line(error));
  }
}

std::vector<std::pair<std::string, std::string>> Platform::sources() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<std::string, std::string>> all;
  for (const auto& [key, module] : modules_) {
    if (module) all.emplace_back(prelude() + key.second, module->why_retired());
  }
  return all;
}

void Platform::stop_compiling() {
  is_stopped_ = true;
  if (process_of_compilers_ == getpid()) compilers_->waitWorkComplete();
}

}  // namespace firesteel::cuda
