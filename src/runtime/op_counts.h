// How many ops plans have run in our kernels, and how many through the dispatcher.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace firesteel {

struct OpCounts {
  std::atomic<uint64_t> fused = 0, dispatched = 0;
};

OpCounts& op_counts_of_process();

// While it lives, the plans that this thread runs count for `counts` too, and so will their
// backwards.
class CountingOps {
 public:
  explicit CountingOps(const std::shared_ptr<OpCounts>& counts);
  ~CountingOps();
  CountingOps(const CountingOps&) = delete;
  CountingOps& operator=(const CountingOps&) = delete;

  // May be null.
  static std::shared_ptr<OpCounts> current();

 private:
  const std::shared_ptr<OpCounts>* previous_;
};

void count_ops(uint64_t fused, uint64_t dispatched);

}  // namespace firesteel
