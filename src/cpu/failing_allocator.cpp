#include "cpu/failing_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "graph/faults.h"

namespace firesteel::cpu {
namespace {

class FallibleAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes > 0) may_run_out_of_memory();
    return inner_->allocate(bytes);
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return inner_->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* inner_ = c10::GetCPUAllocator();
};

}  // namespace

void may_run_out_of_memory() {
  // No machine has this much, so the error is the allocator's own.
  if (fault_among(Fault::Allocation, 1) == 0) c10::free_cpu(c10::alloc_cpu(size_t{1} << 60U));
}

void let_tensor_allocations_fail() {
  static auto* const allocator = new FallibleAllocator();
  c10::SetCPUAllocator(allocator);
}

}  // namespace firesteel::cpu
