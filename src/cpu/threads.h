#pragma once

#include <ATen/Parallel.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>

#include "cpu/tally.h"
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

// For `tasks` of equal size on so many threads.
inline void count_work(int64_t work, int64_t tasks = 1, int64_t threads = 1) {
  if (!tally.is_on.load(std::memory_order_relaxed) || at::in_parallel_region()) return;
  tally.all += work;
  tally.busiest += work / tasks * divide_up(tasks, threads);
}

// Runs body(begin, end) over `tasks`, on as many of torch's threads as `work` repays.
template <typename Body>
void share_out(int64_t tasks, int64_t work, const Body& body) {
  const int64_t threads = tasks == 1 ? 1 : threads_for(work);
  count_work(work, tasks, threads);
  if (threads == 1) {
    body(0, tasks);
  } else {
    in_parallel(tasks, std::max<int64_t>(1, tasks / threads), body);
  }
}

// The same for long tasks, whose results do not depend on who does them. Each thread runs
// body(next), where next() gives a task that nobody has taken, or -1.
template <typename Body>
void take_turns(int64_t tasks, int64_t work, const Body& body) {
  const int64_t threads = std::min(tasks, threads_for(work));
  count_work(work, tasks, threads);
  std::atomic<int64_t> taken = 0;
  const auto next = [&] {
    const int64_t task = taken.fetch_add(1, std::memory_order_relaxed);
    return task < tasks ? task : -1;
  };
  if (threads == 1) return body(next);
  in_parallel(threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) { body(next); });
}

// The offset of the `index`th element of a row-major walk over `sizes`.
inline int64_t offset_at(int64_t index, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  int64_t offset = 0;
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim])
    offset += index % sizes[dim] * strides[dim];
  return offset;
}

}  // namespace firesteel::cpu
