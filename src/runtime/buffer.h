#pragma once

#include <cstddef>
#include <cstdint>

namespace firesteel {

struct SpareBlocks;

// Aligned working memory with one owner. A thread keeps the few blocks that it gave back last, so
// that a repeated call neither allocates nor faults pages in.
class Buffer {
 public:
  explicit Buffer(int64_t bytes);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] char* bytes() const { return static_cast<char*>(data_); }
  [[nodiscard]] float* floats() const { return static_cast<float*>(data_); }

 private:
  SpareBlocks* spare_ = nullptr;
  void* data_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace firesteel
