#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {

FIRESTEEL_INLINE bool has_only_bias(const Epilogue& e) {
  return e.scale == nullptr && e.shift == nullptr && e.residual == nullptr && e.low == -kInfinity &&
         e.high == kInfinity;
}

// All but the activation, for `count` columns from `column` of the row at `offset` in the result.
FIRESTEEL_INLINE Floats finish(const Epilogue& e, Floats x, int64_t offset, int64_t column,
                               int64_t count) {
  if (e.bias != nullptr) x += load_some(e.bias + column, count);
  if (e.scale != nullptr) x *= load_some(e.scale + column, count);
  if (e.shift != nullptr) x += load_some(e.shift + column, count);
  if (e.residual != nullptr) x += load_some(e.residual + offset + column, count);
  return at_most(at_least(x, splat(e.low)), splat(e.high));
}

FIRESTEEL_INLINE bool is_idle(const Epilogue& e) { return e.bias == nullptr && has_only_bias(e); }

// The same for the columns from `first` to `end` of a row that has just been stored.
FIRESTEEL_INLINE void finish_row(const Epilogue& e, float* result, int64_t offset, int64_t first,
                                 int64_t end) {
  float* out = result + offset;
  int64_t j = first;
  if (e.bias != nullptr && has_only_bias(e)) {
    for (; j + kLanes <= end; j += kLanes) store(out + j, load(out + j) + load(e.bias + j));
  }
  for (; j + kLanes <= end; j += kLanes)
    store(out + j, finish(e, load(out + j), offset, j, kLanes));
  if (j < end)
    store_first(out + j, end - j, finish(e, load_first(out + j, end - j), offset, j, end - j));
}

// On results that have just been stored, and are still in the cache.
// NOLINTNEXTLINE(readability-non-const-parameter)
FIRESTEEL_INLINE void activate(const Epilogue& e, float* data, int64_t row_stride, int64_t rows,
                               int64_t columns) {
  const Tile tile = {data, row_stride};
  if (e.activation != nullptr) e.activation(&tile, {}, rows, columns);
}

// All of the epilogue, on a whole result.
FIRESTEEL_INLINE void finish_all(const Epilogue e, float* result, int64_t row_stride, int64_t rows,
                                 int64_t columns) {
  for (int64_t row = 0; row < rows && !is_idle(e); ++row)
    finish_row(e, result, row * row_stride, 0, columns);
  activate(e, result, row_stride, rows, columns);
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
