#pragma once

#include <c10/core/Device.h>

namespace firesteel {

// A device that is no hardware: its memory is the host's, and its ops copy to the CPU and back. To
// torch it is another device, so an op that mixes it with the CPU raises.
inline c10::Device stand_in() { return {c10::DeviceType::PrivateUse1, 0}; }

// The calls that have reached it, allocations included.
inline int calls_of_stand_in = 0;

}  // namespace firesteel
