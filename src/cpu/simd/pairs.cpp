// Operands of the processor's matrix instructions, which take two adjacent values of k at a time.
// A pair travels as the bits of one float.
#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

// Some lines and pairs, with zeros beyond the matrix. True if each vector holds one line.
FIRESTEEL_INLINE bool load_pairs(const Lines& from, int64_t line, int64_t k,
                                 Floats (&block)[kLanes]) {
  const auto at = [&](int64_t i, int64_t j) {
    return static_cast<const char*>(from.data) +
           2 * ((line + i) * from.line_stride + (k + j) * from.depth_stride);
  };
  const int64_t lines = smaller(from.count - line, kLanes),
                depth = smaller(from.depth - k, int64_t{2} * kLanes);
  const bool is_full = lines == kLanes && depth == int64_t{2} * kLanes;
  if (is_full && from.depth_stride == 1) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) __builtin_memcpy(&block[i], at(i, 0), sizeof(Floats));
    return true;
  }
  if (is_full && from.line_stride == 1) {
#pragma GCC unroll 16
    for (int64_t j = 0; j < kLanes; ++j) {
      block[j] = as_floats(extended(load_shorts(at(0, 2 * j))) |
                           extended(load_shorts(at(0, 2 * j + 1))) << 16);
    }
    return false;
  }
  uint16_t halves[kLanes][2 * kLanes] = {};
  for (int64_t i = 0; i < lines; ++i) {
    for (int64_t j = 0; j < depth; ++j) __builtin_memcpy(&halves[i][j], at(i, j), 2);
  }
  __builtin_memcpy(block, halves, sizeof halves);
  return true;
}

}  // namespace

void pair_up(const Lines& from, const Pairs& to) {
  for (int64_t line = 0; line < to.count; line += kLanes) {
    for (int64_t pair = 0; 2 * pair < to.depth; pair += kLanes) {
      Floats block[kLanes];
      if (load_pairs(from, line, 2 * pair, block) != to.by_line) transpose(block);
      float* first = to.data + (to.by_line ? line * to.pitch + pair : pair * to.pitch + line);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(first + i * to.pitch, block[i]);
    }
  }
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
