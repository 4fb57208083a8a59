#include "runtime/op_counts.h"

#include <utility>

namespace firesteel {
namespace {

thread_local const std::shared_ptr<OpCounts>* current_counts = nullptr;

}  // namespace

OpCounts& op_counts_of_process() {
  static OpCounts counts;
  return counts;
}

CountingOps::CountingOps(const std::shared_ptr<OpCounts>& counts)
    : previous_(std::exchange(current_counts, &counts)) {}

CountingOps::~CountingOps() { current_counts = previous_; }

std::shared_ptr<OpCounts> CountingOps::current() {
  return current_counts == nullptr ? nullptr : *current_counts;
}

void count_ops(uint64_t fused, uint64_t dispatched) {
  for (OpCounts* counts :
       {&op_counts_of_process(), current_counts == nullptr ? nullptr : current_counts->get()}) {
    if (counts != nullptr && fused != 0) counts->fused.fetch_add(fused, std::memory_order_relaxed);
    if (counts != nullptr && dispatched != 0)
      counts->dispatched.fetch_add(dispatched, std::memory_order_relaxed);
  }
}

}  // namespace firesteel
