#pragma once

#include <c10/core/Allocator.h>

#include <cstdint>

namespace firesteel::cpu {

// Aligned working memory. A thread keeps the few blocks that it gave back last, so that a repeated
// call neither allocates nor faults pages in. It must go back on the thread that took it.
c10::DataPtr borrow_memory(int64_t bytes);

// For new memory that is about to be written whole.
void prefer_huge_pages(void* data, int64_t bytes);

class Buffer {
 public:
  explicit Buffer(int64_t bytes) : memory_(borrow_memory(bytes)) {}

  static Buffer of_floats(int64_t count) { return Buffer(count * int64_t{sizeof(float)}); }

  [[nodiscard]] char* bytes() const { return static_cast<char*>(memory_.get()); }
  [[nodiscard]] float* floats() const { return static_cast<float*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

}  // namespace firesteel::cpu
