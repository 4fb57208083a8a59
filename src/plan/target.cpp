#include "plan/target.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>

namespace firesteel {
namespace {

std::array<const Target*, c10::COMPILE_TIME_MAX_DEVICE_TYPES> targets = {};

}  // namespace

at::Tensor Target::allocate(const Layout& layout) const {
  return at::empty_strided(layout.sizes, layout.strides,
                           at::dtype(layout.dtype).device(layout.device));
}

c10::DataPtr Target::allocate_arena(c10::Device device, int64_t bytes) const {
  const c10::DeviceGuard on(device);
  return c10::GetAllocator(device.type())->allocate(bytes);
}

void register_target(c10::DeviceType type, const Target* target) {
  targets[static_cast<size_t>(type)] = target;
}

const Target* target_for(c10::Device device) { return targets[static_cast<size_t>(device.type())]; }

const Target* target_for(const Graph& graph, const Node& node) {
  const Layout* result = graph.result_layout(node);
  return result == nullptr ? nullptr : target_for(result->device);
}

c10::SmallVector<const Target*, 2> targets_of(const Graph& graph) {
  c10::SmallVector<const Target*, 2> found;
  for (const GraphValue& value : graph.values) {
    const Target* target = value.is_number ? nullptr : target_for(value.layout.device);
    if (target != nullptr && std::ranges::find(found, target) == found.end())
      found.push_back(target);
  }
  return found;
}

std::vector<c10::DeviceType> device_types_with_kernels() {
  std::vector<c10::DeviceType> types;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] != nullptr) types.push_back(static_cast<c10::DeviceType>(i));
  }
  return types;
}

}  // namespace firesteel
