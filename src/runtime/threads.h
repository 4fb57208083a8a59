#pragma once

#include <ATen/Parallel.h>
#include <c10/util/ArrayRef.h>

#include <cstdint>

namespace firesteel {

// Runs body(begin, end) over `tasks`, on torch's threads where `work` repays waking them. A unit of
// work is about one arithmetic operation on one float.
template <typename Body>
void share_out(int64_t tasks, int64_t work, const Body& body) {
  constexpr int64_t kWorkPerThread = 24'000;
  if (work < 2 * kWorkPerThread || tasks == 1) {
    body(0, tasks);
  } else {
    at::parallel_for(0, tasks, std::max<int64_t>(1, tasks / (work / kWorkPerThread)), body);
  }
}

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The offset of the `index`th element of a row-major walk over `sizes`.
inline int64_t offset_at(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  int64_t offset = 0;
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim])
    offset += index % sizes[dim] * strides[dim];
  return offset;
}

}  // namespace firesteel
