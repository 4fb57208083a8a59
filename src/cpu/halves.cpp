#include "cpu/halves.h"

#include <algorithm>

#include "cpu/tuning.h"

namespace firesteel::cpu {

std::optional<simd::Element> element_of(c10::ScalarType dtype) {
  using enum simd::Element;
  constexpr std::pair<c10::ScalarType, simd::Element> kElements[] = {
      {c10::kFloat, Float32}, {c10::kDouble, Float64}, {c10::kBFloat16, BFloat16},
      {c10::kHalf, Float16},  {c10::kBool, Bool},      {c10::kByte, UInt8},
      {c10::kInt, Int32},     {c10::kLong, Int64},     {c10::kChar, Int8}};
  for (const auto& [known, element] : kElements) {
    if (known == dtype) return element;
  }
  return std::nullopt;
}

simd::Routine rounding_to(c10::ScalarType half) {
  return half == c10::kHalf ? simd::Routine::RoundToFloat16 : simd::Routine::RoundToBFloat16;
}

void widen(c10::ScalarType dtype, const void* from, int64_t row_stride, int64_t column_stride,
           simd::Tile to, int64_t rows, int64_t columns) {
  simd::active().gather(element_of(dtype).value())(
      {const_cast<void*>(from), row_stride, column_stride}, to, rows, columns);
}

Narrower::Narrower(c10::ScalarType half, std::optional<simd::Routine> activation)
    : round_(simd::active().routine(rounding_to(half), 0)),
      activation_(activation ? simd::active().routine(*activation, 0) : nullptr),
      scatter_(simd::active().scatter(element_of(half).value())) {}

void Narrower::store(simd::Tile sums, void* to, int64_t row_stride, int64_t rows,
                     int64_t columns) const {
  if (rows > 1 && columns < kCacheLineFloats && sums.row_stride == columns && row_stride == columns)
    return store(sums, to, 0, 1, rows * columns);
  const int64_t height = std::max<int64_t>(1, kTileFloats / columns);
  for (int64_t row = 0; row < rows; row += height) {
    const simd::Tile tile = {sums.data + row * sums.row_stride, sums.row_stride};
    const int64_t count = std::min(height, rows - row);
    round_(&tile, {}, count, columns);
    if (activation_ != nullptr) {
      activation_(&tile, {}, count, columns);
      round_(&tile, {}, count, columns);
    }
    scatter_({static_cast<char*>(to) + row * row_stride * kHalfBytes, row_stride, 1}, tile, count,
             columns);
  }
}

}  // namespace firesteel::cpu
