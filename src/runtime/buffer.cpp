#include "runtime/buffer.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>

#include "graph/faults.h"

namespace firesteel {
namespace {

constexpr int64_t kLargestKept = int64_t{32} << 20;

// Buffers nest: a call's arena, then a step's padded image, then a thread's scratch.
struct SpareBlocks {
  static constexpr int kMost = 4;
  struct Block {
    void* data;
    int64_t capacity;
  } blocks[kMost] = {};
  int count = 0;

  ~SpareBlocks() {
    while (count > 0) c10::free_cpu(blocks[--count].data);
  }
};

thread_local SpareBlocks spare;

void may_run_out_of_memory() {
  // No machine has this much, so the error is the allocator's own.
  if (fault_among(Fault::Allocation, 1) == 0) c10::free_cpu(c10::alloc_cpu(size_t{1} << 60U));
}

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

void let_tensor_allocations_fail() {
  static auto* const allocator = new FallibleAllocator();
  c10::SetCPUAllocator(allocator);
}

Buffer::Buffer(int64_t bytes) {
  if (bytes == 0) return;
  may_run_out_of_memory();
  SpareBlocks& kept = spare;
  // The smallest block that is large enough; else the largest makes way.
  const auto distance = [&](const SpareBlocks::Block& block) {
    return std::pair(block.capacity < bytes, std::abs(block.capacity - bytes));
  };
  if (kept.count > 0 && bytes <= kLargestKept) {
    SpareBlocks::Block* best =
        std::ranges::min_element(kept.blocks, kept.blocks + kept.count, {}, distance);
    data_ = best->data;
    capacity_ = best->capacity;
    *best = kept.blocks[--kept.count];
    if (capacity_ >= bytes) return;
    c10::free_cpu(data_);
  }
  data_ = c10::alloc_cpu(bytes);
  capacity_ = bytes;
}

Buffer::~Buffer() {
  if (data_ == nullptr) return;
  SpareBlocks& kept = spare;
  if (capacity_ > kLargestKept || kept.count == SpareBlocks::kMost) {
    c10::free_cpu(data_);
  } else {
    kept.blocks[kept.count++] = {data_, capacity_};
  }
}

}  // namespace firesteel
