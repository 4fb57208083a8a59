#include "runtime/buffer.h"

#include <c10/core/impl/alloc_cpu.h>

namespace firesteel {
namespace {

constexpr int64_t kLargestKept = int64_t{32} << 20;

// A stack, because buffers nest: a call's arena, then a step's scratch.
struct SpareBlocks {
  static constexpr int kMost = 3;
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

}  // namespace

Buffer::Buffer(int64_t bytes) {
  if (bytes == 0) return;
  SpareBlocks& kept = spare;
  if (kept.count > 0 && bytes <= kLargestKept) {
    data_ = kept.blocks[--kept.count].data;
    capacity_ = kept.blocks[kept.count].capacity;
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
