// Stands in for CUDA's driver, under its own declarations, on host memory. A launch is done when it
// returns. It is no hardware, and says nothing of speed.
#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include "block.h"

struct CUfunc_st {
  Block::Kernel enter;
  const StandInThread** thread;
  size_t parameter_bytes;
  unsigned most_threads;
};

namespace {

struct Launch {
  CUfunction function;
  Coordinates grid, block;
  std::string parameter;
};

std::mutex mutex;
std::vector<Launch> captured;
std::atomic<int> launches = 0, waits = 0;
std::atomic<bool> is_busy = false, refuses = false;
thread_local CUcontext context = nullptr;
thread_local intptr_t stream = 0;
thread_local void (*on_captured)(int launch) = nullptr;

CUresult run(const Launch& launch) {
  const std::scoped_lock lock(mutex);
  Block& block = Block::only();
  *launch.function->thread = &block.now;
  block.now.grid_size = launch.grid;
  block.now.block_size = launch.block;
  // Backwards, because no order is promised.
  for (unsigned y = launch.grid.y; y-- > 0;) {
    for (unsigned x = launch.grid.x; x-- > 0;) {
      block.now.block = {x, y};
      const Block::Outcome outcome = block.run(launch.function->enter, launch.parameter.data());
      if (outcome == Block::Outcome::Asserted) return CUDA_ERROR_ASSERT;
      if (outcome == Block::Outcome::Diverged) return CUDA_ERROR_LAUNCH_FAILED;
    }
  }
  return CUDA_SUCCESS;
}

CUresult in_context() { return context == nullptr ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS; }
CUresult outside_capture() {
  return on_captured != nullptr ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : in_context();
}

}  // namespace

extern "C" {

int stand_in_launches() { return launches; }
int stand_in_waits() { return waits; }
void stand_in_be_busy(bool busy) { is_busy = busy; }
void stand_in_refuse_launches(bool refusing) { refuses = refusing; }
void stand_in_use_stream(int number) { stream = number; }
// While there is a listener, launches are kept and not run.
void stand_in_capture(void (*listener)(int launch)) { on_captured = listener; }
int stand_in_launch_again(int launch) { return run(captured[launch]); }

int32_t aoti_torch_get_current_cuda_stream(int32_t, void** current) {
  *current = reinterpret_cast<void*>(stream);
  return 0;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  return *value != 0 || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxGetCurrent(CUcontext* current) {
  *current = context;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* primary, CUdevice) {
  *primary = reinterpret_cast<CUcontext>(&mutex);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext given) {
  context = given;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = static_cast<CUmodule>(dlopen(static_cast<const char*>(image), RTLD_NOW));
  return *module == nullptr ? CUDA_ERROR_INVALID_IMAGE : outside_capture();
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (dlsym(module, name) == nullptr) return CUDA_ERROR_NOT_FOUND;
  *function = new CUfunc_st{reinterpret_cast<Block::Kernel>(dlsym(module, "stand_in_enter")),
                            static_cast<const StandInThread**>(dlsym(module, "stand_in_thread")),
                            *static_cast<const size_t*>(dlsym(module, "stand_in_parameter_bytes")),
                            *static_cast<const unsigned*>(dlsym(module, "stand_in_most_threads"))};
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream given, void** parameters, void** extra) {
  if (refuses) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (grid_x == 0 || grid_x > INT32_MAX || grid_y == 0 || grid_y > 65535 || grid_z != 1 ||
      block_z != 1 || block_x * block_y == 0 || block_x * block_y > function->most_threads ||
      shared_bytes != 0 || function->parameter_bytes > 4096 || extra != nullptr ||
      reinterpret_cast<intptr_t>(given) != stream)
    return CUDA_ERROR_INVALID_VALUE;
  if (in_context() != CUDA_SUCCESS) return in_context();
  Launch launch = {function,
                   {grid_x, grid_y},
                   {block_x, block_y},
                   {static_cast<const char*>(parameters[0]), function->parameter_bytes}};
  if (on_captured == nullptr) {
    ++launches;
    return run(launch);
  }
  captured.push_back(std::move(launch));
  on_captured(static_cast<int>(captured.size() - 1));
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status =
      on_captured == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return in_context();
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  *event = reinterpret_cast<CUevent>(new char);
  return flags == CU_EVENT_DISABLE_TIMING ? outside_capture() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventRecord(CUevent, CUstream) { return outside_capture(); }

CUresult cuEventQuery(CUevent) { return is_busy ? CUDA_ERROR_NOT_READY : outside_capture(); }

CUresult cuEventSynchronize(CUevent) {
  waits += is_busy ? 1 : 0;
  return outside_capture();
}

CUresult cuEventDestroy(CUevent event) {
  delete reinterpret_cast<char*>(event);
  return CUDA_SUCCESS;
}
}
