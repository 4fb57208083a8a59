#pragma once

#include <c10/core/DeviceType.h>

namespace firesteel::cuda {

// Makes the CUDA target serve that kind of device. Its tiers above 0 also need a Platform.
void install(c10::DeviceType type);

}  // namespace firesteel::cuda
