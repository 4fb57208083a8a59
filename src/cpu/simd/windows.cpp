// Depthwise convolution and max pooling.
#include "cpu/simd/epilogue.h"
#include "cpu/simd/families.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

// `Vectors` registers of one pixel's channels; the last has `count` lanes. The window's columns
// from `first` to `end` lie inside the input.
template <bool Maximum, int Vectors>
FIRESTEEL_INLINE void window(const WindowRow& w, int64_t x, int64_t first, int64_t end,
                             int64_t channel, int64_t count) {
  Floats totals[Vectors];
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) totals[v] = splat(Maximum ? -kInfinity : 0);
  const int64_t tap_stride = w.dilation * w.pixel_stride;
  for (int64_t row = 0; row < w.rows; ++row) {
    const float* input = w.input + row * w.row_stride + channel +
                         (x * w.stride - w.padding + first * w.dilation) * w.pixel_stride;
    int64_t weight = (row * w.columns + first) * w.channels + channel;
    for (int64_t tap = first; tap < end; ++tap, input += tap_stride, weight += w.channels) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < Vectors; ++v) {
        const Floats value = load_some(input + v * kLanes, count);
        if constexpr (Maximum) {
          totals[v] = maximum(totals[v], value);
        } else {
          totals[v] = mul_add(value, load_some(w.weights + weight + v * kLanes, count), totals[v]);
        }
      }
    }
  }
#pragma GCC unroll 4
  for (int64_t v = 0; v < Vectors; ++v) {
    const int64_t offset = x * w.out_stride, column = channel + v * kLanes;
    store_some(w.out + offset + column, count,
               finish(w.epilogue, totals[v], offset, column, count));
  }
}

template <bool Maximum>
void slide_along(const WindowRow w) {
  for (int64_t x = 0; x < w.width; ++x) {
    const int64_t start = x * w.stride - w.padding;
    int64_t first = 0, end = w.columns;
    while (first < end && start + first * w.dilation < 0) ++first;
    while (first < end && start + (end - 1) * w.dilation >= w.input_width) --end;
    int64_t channel = 0;
    for (; channel + int64_t{4} * kLanes <= w.channels; channel += int64_t{4} * kLanes)
      window<Maximum, 4>(w, x, first, end, channel, kLanes);
    for (; channel + int64_t{2} * kLanes <= w.channels; channel += int64_t{2} * kLanes)
      window<Maximum, 2>(w, x, first, end, channel, kLanes);
    for (; channel < w.channels; channel += kLanes)
      window<Maximum, 1>(w, x, first, end, channel, smaller(w.channels - channel, kLanes));
  }
  activate(w.epilogue, w.out, w.out_stride, w.width, w.channels);
}

}  // namespace

void slide(const WindowRow& row) {
  return row.weights == nullptr ? slide_along<true>(row) : slide_along<false>(row);
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
