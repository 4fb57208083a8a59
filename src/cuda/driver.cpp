#include "cuda/driver.h"

namespace firesteel::cuda {
namespace {

// From cuda.h.
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76, kNotReady = 600;
constexpr unsigned kWithoutTiming = 2;

int ordinal_of(c10::Device device) { return std::max<int>(device.index(), 0); }

}  // namespace

int Driver::architecture_of(c10::Device device) const {
  int own = 0, major = 0, minor = 0;
  device_(&own, ordinal_of(device));
  attribute_(&major, kCapabilityMajor, own);
  attribute_(&minor, kCapabilityMinor, own);
  return 10 * major + minor;
}

bool Driver::has_happened(const Event& event, bool waits) const {
  if (!waits && query_event_.attempt(event.get()) == kNotReady) return false;
  await_event_(event.get());
  return true;
}

Stream::Stream(const Driver& driver, c10::Device device) : driver_(driver), guard_(device) {
  // A thread that has made no call of CUDA's runtime has no context yet.
  Handle context = nullptr;
  driver.current_context_(&context);
  if (context == nullptr) {
    int own = 0;
    driver.device_(&own, ordinal_of(device));
    driver.primary_context_(&context, own);
    driver.set_context_(context);
  }
  driver.current_stream_(ordinal_of(device), &stream_);
}

bool Stream::is_capturing() const {
  // For the default stream, a capture on another one can show as an error.
  int status = 0;
  return driver_.capture_status_.attempt(stream_, &status) != 0 || status != 0;
}

Handle Stream::load(const std::string& binary, const char* function) const {
  Handle module = nullptr, found = nullptr;
  driver_.load_module_(&module, binary.data());
  driver_.find_function_(&found, module, function);
  return found;
}

void Stream::launch(Handle function, Extent grid, Extent block, void* parameter) const {
  driver_.launch_(function, grid.x, grid.y, 1, block.x, block.y, 1, 0, stream_, &parameter,
                  nullptr);
}

Event Stream::record() const {
  Handle made = nullptr;
  driver_.create_event_(&made, kWithoutTiming);
  Event event(made, [&driver = driver_](Handle own) { driver.destroy_event_.attempt(own); });
  driver_.record_event_(made, stream_);
  return event;
}

}  // namespace firesteel::cuda
