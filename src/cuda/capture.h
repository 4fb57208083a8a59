// CUDA graphs, which only torch's Python can make: it knows the allocator and the generator.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include <memory>

namespace firesteel::cuda {

// Any thread may use it, or drop it.
class Capture {
 public:
  virtual ~Capture() = default;
  // On the current stream, with the random numbers that the work itself would draw now.
  virtual void replay() = 0;
};

class Capturer {
 public:
  virtual ~Capturer() = default;
  // What `work` queues on the device is recorded and not run. Its allocations come from memory that
  // only the capture uses, or that it has in common with `sharing`. Throws if that fails.
  [[nodiscard]] virtual std::shared_ptr<Capture> capture(c10::Device device, const Capture* sharing,
                                                         c10::function_ref<void()> work) const = 0;
};

}  // namespace firesteel::cuda
