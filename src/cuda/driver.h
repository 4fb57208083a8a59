// All that we ask of CUDA's driver.
#pragma once

#include <c10/core/DeviceGuard.h>

#include <memory>

#include "cuda/shared_library.h"

namespace firesteel::cuda {

struct Extent {
  unsigned x = 1, y = 1;
};

using Event = std::shared_ptr<void>;

class Driver {
 public:
  Driver(const std::string& library, const std::string& torch_library)
      : cuda_(open_library(library)), torch_(open_library(torch_library)) {}

  // As in sm_90.
  [[nodiscard]] int architecture_of(c10::Device device) const;
  [[nodiscard]] bool has_happened(const Event& event, bool waits) const;

 private:
  friend class Stream;

  void *cuda_, *torch_;
  Function<int*, int> device_{cuda_, "cuDeviceGet"};
  Function<int*, int, int> attribute_{cuda_, "cuDeviceGetAttribute"};
  Function<Handle*> current_context_{cuda_, "cuCtxGetCurrent"};
  Function<Handle*, int> primary_context_{cuda_, "cuDevicePrimaryCtxRetain"};
  Function<Handle> set_context_{cuda_, "cuCtxSetCurrent"};
  Function<Handle*, const void*> load_module_{cuda_, "cuModuleLoadData"};
  Function<Handle*, Handle, const char*> find_function_{cuda_, "cuModuleGetFunction"};
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
           void**, void**>
      launch_{cuda_, "cuLaunchKernel"};
  Function<Handle, int*> capture_status_{cuda_, "cuStreamIsCapturing"};
  Function<Handle*, unsigned> create_event_{cuda_, "cuEventCreate"};
  Function<Handle, Handle> record_event_{cuda_, "cuEventRecord"};
  Function<Handle> query_event_{cuda_, "cuEventQuery"};
  Function<Handle> await_event_{cuda_, "cuEventSynchronize"};
  Function<Handle> destroy_event_{cuda_, "cuEventDestroy_v2"};
  Function<int32_t, Handle*> current_stream_{torch_, "aoti_torch_get_current_cuda_stream"};
};

// torch's current stream on a device. While it lives, that device and its context are current.
class Stream {
 public:
  Stream(const Driver& driver, c10::Device device);

  [[nodiscard]] Handle handle() const { return stream_; }
  [[nodiscard]] bool is_capturing() const;
  // The module stays loaded for good.
  [[nodiscard]] Handle load(const std::string& binary, const char* function) const;
  // The function has one parameter, and `parameter` has at least its size.
  void launch(Handle function, Extent grid, Extent block, void* parameter) const;
  // It happens when all that is queued now is done.
  [[nodiscard]] Event record() const;

 private:
  const Driver& driver_;
  c10::DeviceGuard guard_;
  Handle stream_ = nullptr;
};

}  // namespace firesteel::cuda
