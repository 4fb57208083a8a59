#include "runtime/buffer.h"

#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>

#include "graph/per_thread.h"
#include "runtime/failing_allocator.h"

namespace firesteel {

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

Buffer::Buffer(int64_t bytes) {
  if (bytes == 0) return;
  may_run_out_of_memory();
  static const PerThread<SpareBlocks> by_thread;
  SpareBlocks& kept = *(spare_ = &by_thread.get());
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
  SpareBlocks& kept = *spare_;
  if (capacity_ > kLargestKept || kept.count == SpareBlocks::kMost) {
    c10::free_cpu(data_);
  } else {
    kept.blocks[kept.count++] = {data_, capacity_};
  }
}

}  // namespace firesteel
