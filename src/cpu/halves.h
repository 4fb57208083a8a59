// Kernels take bfloat16 and float16 as they lie, compute in float32, and round where eager does.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

#include "cpu/simd/routines.h"

namespace firesteel::cpu {

inline constexpr int64_t kHalfBytes = 2;

inline bool is_half(c10::ScalarType dtype) {
  return dtype == c10::kBFloat16 || dtype == c10::kHalf;
}

inline bool computes_in_float32(c10::ScalarType dtype) {
  return dtype == c10::kFloat || is_half(dtype);
}

// Empty for a dtype that no transfer reads.
std::optional<simd::Element> element_of(c10::ScalarType dtype);

simd::Routine rounding_to(c10::ScalarType half);

// `from` has that dtype, and its strides are in elements.
void widen(c10::ScalarType dtype, const void* from, int64_t row_stride, int64_t column_stride,
           simd::Tile to, int64_t rows, int64_t columns);

// Stores sums in half precision. An activation comes after their rounding, as eager's own op does.
class Narrower {
 public:
  explicit Narrower(c10::ScalarType half, std::optional<simd::Routine> activation = {});

  // It overwrites the sums.
  void store(simd::Tile sums, void* to, int64_t row_stride, int64_t rows, int64_t columns) const;

 private:
  simd::TileFunction round_, activation_;
  simd::Transfer scatter_;
};

}  // namespace firesteel::cpu
