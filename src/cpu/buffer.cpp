#include "cpu/buffer.h"

#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "cpu/failing_allocator.h"
#include "cpu/tuning.h"
#include "graph/per_thread.h"

namespace firesteel::cpu {
namespace {

struct SpareBlocks;

// The memory follows it, and is as aligned as torch's own.
struct alignas(kCacheLineFloats * sizeof(float)) Block {
  SpareBlocks* home;
  int64_t capacity;
};

struct SpareBlocks {
  Block* blocks[kMostSpareBlocks] = {};
  int count = 0;

  ~SpareBlocks() {
    while (count > 0) c10::free_cpu(blocks[--count]);
  }

  // The smallest block that is large enough; else the largest makes way.
  Block* take(int64_t bytes) {
    if (count == 0 || bytes > kLargestSpareBlock) return nullptr;
    Block** best = std::ranges::min_element(blocks, blocks + count, {}, [&](const Block* block) {
      return std::pair(block->capacity < bytes, std::abs(block->capacity - bytes));
    });
    Block* taken = std::exchange(*best, blocks[--count]);
    if (taken->capacity >= bytes) return taken;
    c10::free_cpu(taken);
    return nullptr;
  }
};

void give_back(void* context) {
  auto* block = static_cast<Block*>(context);
  SpareBlocks& spare = *block->home;
  if (block->capacity > kLargestSpareBlock || spare.count == kMostSpareBlocks) {
    c10::free_cpu(block);
  } else {
    spare.blocks[spare.count++] = block;
  }
}

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  if (bytes < kFewestBytesForHugePages) return;
  static const auto page = static_cast<uintptr_t>(getpagesize());
  const uintptr_t lead = reinterpret_cast<uintptr_t>(data) % page;
  madvise(static_cast<char*>(data) - lead, lead + bytes, MADV_HUGEPAGE);
#endif
}

c10::DataPtr borrow_memory(int64_t bytes) {
  if (bytes == 0) return {};
  may_run_out_of_memory();
  static const PerThread<SpareBlocks> by_thread;
  SpareBlocks& spare = by_thread.get();
  Block* block = spare.take(bytes);
  if (block == nullptr) {
    block = new (c10::alloc_cpu(sizeof(Block) + bytes)) Block{&spare, bytes};
    prefer_huge_pages(block + 1, bytes);
  }
  return {block + 1, block, give_back, c10::kCPU};
}

}  // namespace firesteel::cpu
