// Matrix products in float64: a packed block of the right operand at a time, under strips of rows.
#include "cpu/simd/families.h"
#include "cpu/simd/wide_vector.h"
#include "cpu/tuning.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

using cpu::kDeepestWideBlock;

constexpr int kVectors = 2, kStripRows = 6;
constexpr int64_t kWidth = int64_t{kVectors} * kWideLanes;
static_assert(kDeepestWideBlock * kWidth * 2 <= cpu::kFewestBlockFloats);

struct Panel {
  int64_t start, depth, column, width;
  double* data;
};

void pack(const WideProduct& p, const Panel& panel) {
  const double* from = p.right + panel.start * p.right_k + panel.column * p.right_n;
  for (int64_t k = 0; k < panel.depth; ++k, from += p.right_k) {
#pragma GCC unroll 16
    for (int64_t j = 0; j < kWidth; ++j)
      panel.data[k * kWidth + j] = from[smaller(j, panel.width - 1) * p.right_n];
  }
}

template <int Rows>
void multiply_strip(const WideProduct& p, const Panel& panel, int64_t row) {
  if constexpr (Rows > 1) {
    if (p.m - row < Rows) return multiply_strip<Rows - 1>(p, panel, row);
  }
  const double* left = p.left + row * p.left_m + panel.start * p.left_k;
  const int64_t left_m = p.left_m, left_k = p.left_k;
  Wide sums[Rows][kVectors] = {};
#pragma GCC unroll 2
  for (int64_t k = 0; k < panel.depth; ++k, left += left_k) {
    const Wide weights[] = {load_wide(panel.data + k * kWidth),
                            load_wide(panel.data + k * kWidth + kWideLanes)};
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Wide x = wide_splat(left[i * left_m]);
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) sums[i][j] = mul_add(x, weights[j], sums[i][j]);
    }
  }
  if (panel.width == kWidth && panel.start == 0 && p.bias == nullptr) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      double* out = p.out + (row + i) * p.out_m + panel.column;
      store_wide(out, kWideLanes, sums[i][0]);
      store_wide(out + kWideLanes, kWideLanes, sums[i][1]);
    }
    return;
  }
  const bool adds_bias = p.bias != nullptr && panel.start + panel.depth == p.k;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int64_t j = 0; j < kVectors; ++j) {
      const int64_t column = panel.column + j * kWideLanes;
      const int64_t count = smaller(p.n - column, kWideLanes);
      if (count <= 0) continue;
      double* out = p.out + (row + i) * p.out_m + column;
      Wide x = panel.start == 0 ? sums[i][j] : sums[i][j] + load_wide(out, count);
      if (adds_bias) x += load_wide(p.bias + column, count);
      store_wide(out, count, x);
    }
  }
}

// Packing would cost more than the arithmetic.
void multiply_by_dots(const WideProduct& p) {
  for (int64_t column = 0; column < p.n; ++column) {
    for (int64_t row = 0; row < p.m; ++row) {
      const double *left = p.left + row * p.left_m, *right = p.right + column * p.right_n;
      Wide sums[4] = {};
      int64_t k = 0;
      for (; k + int64_t{4} * kWideLanes <= p.k;) {
        for (Wide& sum : sums) {
          sum = mul_add(load_wide(left + k), load_wide(right + k), sum);
          k += kWideLanes;
        }
      }
      const Wide lanes = sums[0] + sums[1] + (sums[2] + sums[3]);
      double total = 0;
      for (int i = 0; i < kWideLanes; ++i) total += lanes[i];
      for (; k < p.k; ++k) total += left[k] * right[k];
      p.out[row * p.out_m + column] = p.bias != nullptr ? total + p.bias[column] : total;
    }
  }
}

}  // namespace

void multiply_wide(const WideProduct& p, float* scratch) {
  if (p.left_k == 1 && p.right_k == 1 && smaller(p.m, p.n) <= cpu::kMostWideRowsForDots)
    return multiply_by_dots(p);
  for (int64_t start = 0; start < p.k; start += kDeepestWideBlock) {
    const int64_t depth = smaller(kDeepestWideBlock, p.k - start);
    const int64_t width = block_floats() / 2 / depth / kWidth * kWidth;
    for (int64_t first = 0; first < p.n; first += width) {
      const int64_t end = smaller(p.n, first + width);
      const auto panel_at = [&](int64_t column) {
        return Panel{start, depth, column, smaller(kWidth, end - column),
                     reinterpret_cast<double*>(scratch) + (column - first) * depth};
      };
      for (int64_t column = first; column < end; column += kWidth) pack(p, panel_at(column));
      for (int64_t row = 0; row < p.m; row += kStripRows) {
        for (int64_t column = first; column < end; column += kWidth)
          multiply_strip<kStripRows>(p, panel_at(column), row);
      }
    }
  }
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
