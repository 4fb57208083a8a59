// Depthwise convolution, max pooling and resampling.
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
  for (int64_t v = 0; v < Vectors; ++v)
    store_some(w.out + x * w.out_stride + channel + v * kLanes, count, totals[v]);
}

constexpr int kRun = 7;

// One register of channels for a run of adjacent windows, which share most of their pixels.
template <int Columns, bool Inside>
FIRESTEEL_INLINE void run_of_windows(const WindowRow& w, int64_t x, int64_t channel) {
  Floats totals[kRun] = {};
  const int64_t start = x - w.padding;
  for (int64_t row = 0; row < w.rows; ++row) {
    const float* input = w.input + row * w.row_stride + start * w.pixel_stride + channel;
    Floats weights[Columns];
#pragma GCC unroll 8
    for (int tap = 0; tap < Columns; ++tap)
      weights[tap] = load(w.weights + (row * Columns + tap) * w.channels + channel);
#pragma GCC unroll 16
    for (int i = 0; i < kRun + Columns - 1; ++i, input += w.pixel_stride) {
      if (!Inside && static_cast<uint64_t>(start + i) >= static_cast<uint64_t>(w.input_width))
        continue;
      const Floats value = load(input);
#pragma GCC unroll 8
      for (int tap = 0; tap < Columns; ++tap) {
        if (i - tap >= 0 && i - tap < kRun)
          totals[i - tap] = mul_add(value, weights[tap], totals[i - tap]);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRun; ++i) store(w.out + (x + i) * w.out_stride + channel, totals[i]);
}

// The last run, and the last register, overlap the one before.
template <int Columns>
void slide_in_runs(const WindowRow w) {
  for (int64_t next = 0; next < w.width; next += kRun) {
    const int64_t x = smaller(next, w.width - kRun);
    const bool is_inside = x >= w.padding && x - w.padding + kRun + Columns - 1 <= w.input_width;
    for (int64_t channel = 0; channel < w.channels; channel += kLanes) {
      if (is_inside) {
        run_of_windows<Columns, true>(w, x, smaller(channel, w.channels - kLanes));
      } else {
        run_of_windows<Columns, false>(w, x, smaller(channel, w.channels - kLanes));
      }
    }
  }
}

// For one tap, over the windows from `first` to `end`, in which it lies inside the input.
template <int Vectors>
FIRESTEEL_INLINE void correlate_tap(const WindowRow& w, const float* input, int64_t first,
                                    int64_t end, int64_t channel, int64_t count, float* totals) {
  Floats sums[Vectors] = {};
  for (int64_t x = first; x < end; ++x) {
#pragma GCC unroll 8
    for (int64_t v = 0; v < Vectors; ++v) {
      const int64_t own = channel + v * kLanes;
      sums[v] = mul_add(load_some(input + x * w.stride * w.pixel_stride + own, count),
                        load_some(w.out + x * w.out_stride + own, count), sums[v]);
    }
  }
#pragma GCC unroll 8
  for (int64_t v = 0; v < Vectors; ++v) {
    float* to = totals + channel + v * kLanes;
    store_some(to, count, load_some(to, count) + sums[v]);
  }
}

template <int Vectors>
void correlate_channels(const WindowRow w, int64_t channel, int64_t count, float* totals) {
  for (int64_t row = 0; row < w.rows; ++row) {
    for (int64_t tap = 0; tap < w.columns; ++tap, totals += w.channels) {
      const int64_t shift = tap * w.dilation - w.padding;
      int64_t first = 0, end = w.width;
      while (first < end && first * w.stride + shift < 0) ++first;
      while (first < end && (end - 1) * w.stride + shift >= w.input_width) --end;
      correlate_tap<Vectors>(w, w.input + row * w.row_stride + shift * w.pixel_stride, first, end,
                             channel, Vectors > 1 ? kLanes : count, totals);
    }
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
}

}  // namespace

void slide(const WindowRow& row) {
  const bool has_runs =
      row.stride == 1 && row.dilation == 1 && row.width >= kRun && row.channels >= kLanes;
  const auto all = row.weights == nullptr         ? slide_along<true>
                   : has_runs && row.columns == 3 ? slide_in_runs<3>
                   : has_runs && row.columns == 5 ? slide_in_runs<5>
                   : has_runs && row.columns == 7 ? slide_in_runs<7>
                                                  : slide_along<false>;
  all(row);
  finish_all(row.epilogue, row.out, row.out_stride, row.width, row.channels);
}

void correlate(const WindowRow& row, float* totals) {
  int64_t channel = 0;
  for (; channel + int64_t{8} * kLanes <= row.channels; channel += int64_t{8} * kLanes)
    correlate_channels<8>(row, channel, kLanes, totals);
  for (; channel + int64_t{2} * kLanes <= row.channels; channel += int64_t{2} * kLanes)
    correlate_channels<2>(row, channel, kLanes, totals);
  for (; channel < row.channels; channel += kLanes)
    correlate_channels<1>(row, channel, smaller(row.channels - channel, kLanes), totals);
}

void blend(const Blend& blend) {
  const Blend b = blend;
  for (int64_t i = 0; i < b.count; ++i) {
    const Share *first = b.shares + b.starts[i], *end = b.shares + b.starts[i + 1];
    for (int64_t j = 0; j < b.length; j += kLanes) {
      const int64_t count = smaller(b.length - j, kLanes);
      Floats sum = splat(first == end ? 0.F : -0.F);
      for (const Share* share = first; share != end; ++share)
        sum = mul_add(splat(share->weight),
                      load_some(b.sources + share->source * b.length + j, count), sum);
      store_some(b.results + i * b.length + j, count, sum);
    }
  }
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
