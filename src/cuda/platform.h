// What the tiers above the dispatcher need of the machine. Nothing is opened before it is needed.
#pragma once

#include <c10/core/thread_pool.h>

#include <map>
#include <mutex>

#include "cuda/capture.h"
#include "cuda/disk_cache.h"
#include "cuda/driver.h"
#include "cuda/nvrtc.h"

namespace firesteel::cuda {

class Module;

class Platform {
 public:
  struct Setup {
    std::string driver, nvrtc, torch_cuda;  // As `dlopen` takes them.
    std::filesystem::path cache_folder;
    std::unique_ptr<const Capturer> capturer;
  };

  // Null where torch has no CUDA. Plans and threads refer to one, so none is ever freed.
  static Platform* current();
  static void replace(std::optional<Setup> setup);

  // Opens the libraries. Empty if they are all there; only then may the rest be used.
  const std::string& failure();
  [[nodiscard]] const Driver& driver() const { return *driver_; }
  [[nodiscard]] const Capturer& capturer() const { return *setup_.capturer; }

  // The same one for the same text, which follows the prelude. Another thread compiles it.
  Module& module_for(const std::string& text, c10::Device device);
  // The source of each so far, and why it is retired, if it is.
  std::vector<std::pair<std::string, std::string>> sources();
  // Before the process exits, and takes the compiler's data from under its threads.
  void stop_compiling();

 private:
  explicit Platform(Setup setup);
  void compile(Module& module, const std::string& text, c10::Device device) const;

  Setup setup_;
  DiskCache cache_;
  std::once_flag is_opened_;
  std::string failure_;
  std::unique_ptr<const Driver> driver_;
  std::unique_ptr<const Nvrtc> nvrtc_;

  std::mutex mutex_;
  std::map<std::pair<c10::DeviceIndex, std::string>, std::unique_ptr<Module>> modules_;
  std::unique_ptr<c10::ThreadPool> compilers_;
  std::atomic<pid_t> process_of_compilers_ = 0;
  std::atomic<bool> is_stopped_ = false;
};

}  // namespace firesteel::cuda
