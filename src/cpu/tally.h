// This header needs none of torch's.
#pragma once

#include <atomic>
#include <cstdint>

namespace firesteel::cpu {

// While it is on: all the work of kernels, and the sum of what the busiest thread had of each.
struct Tally {
  std::atomic<bool> is_on;
  std::atomic<int64_t> all, busiest;
};
inline Tally tally;

}  // namespace firesteel::cpu
