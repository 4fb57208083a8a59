#pragma once

#include <ATen/Parallel.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "cpu/tuning.h"
#include "plan/dimensions.h"

namespace firesteel::cpu {

inline int64_t threads_for(int64_t work) {
  if (work < 2 * kWorkPerThread || at::in_parallel_region()) return 1;
  return std::min<int64_t>(at::get_num_threads(), work / kWorkPerThread);
}

// Runs body(begin, end) over `tasks` on torch's threads, at least `grain` at a time. Never use
// at::parallel_for: it is inline, and would bring in the OpenMP runtime of our own compiler.
void in_parallel(int64_t tasks, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

// Runs body(begin, end) over `tasks`, on as many of torch's threads as `work` repays.
template <typename Body>
void share_out(int64_t tasks, int64_t work, const Body& body) {
  if (work < 2 * kWorkPerThread || tasks == 1) {
    body(0, tasks);
  } else {
    in_parallel(tasks, std::max<int64_t>(1, tasks / (work / kWorkPerThread)), body);
  }
}

// The offset of the `index`th element of a row-major walk over `sizes`.
inline int64_t offset_at(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  int64_t offset = 0;
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim])
    offset += index % sizes[dim] * strides[dim];
  return offset;
}

}  // namespace firesteel::cpu
