// torch's switches that choose among its CUDA kernels. They can change a result's layout, whether
// an op raises, and what a CUDA graph would hold.
#pragma once

#include <cstdint>
#include <span>

namespace firesteel::cuda {

struct Flag {
  const char* spelling;  // In Python.
  bool (*is_set)();
};

std::span<const Flag> flags();
// A bit for each of them.
uint16_t flag_bits();

}  // namespace firesteel::cuda
