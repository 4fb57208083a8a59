// Products with few rows: each result is a dot product along the operands' own memory.
#include "cpu/simd/epilogue.h"
#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"
#include "cpu/tuning.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

// Memory is quickest in a few long runs. So a block's columns are not neighbours: each walks its
// own share of the right operand from start to end.
FIRESTEEL_INLINE int64_t share_of(const Product& p, int64_t columns) {
  return (p.n + columns - 1) / columns;
}

// `Rows` rows against `Columns` columns, both adjacent along k.
template <int Rows, int Columns, typename Right>
FIRESTEEL_INLINE void dot_block(const Product& p, const Right* weights, int64_t row,
                                int64_t column) {
  constexpr int kSums = (Rows * Columns + kLanes - 1) / kLanes * kLanes;
  const int64_t share = share_of(p, Columns);
  const int64_t ahead = p.right_n == p.k ? cpu::kBytesAhead / int64_t{sizeof(Right)} : p.right_n;
  const float* left = p.left + row * p.left_m;
  const Right* right[Columns];
  // Columns past the edge repeat the last one, and are not stored.
  for (int j = 0; j < Columns; ++j)
    right[j] = weights + smaller(column + j * share, p.n - 1) * p.right_n;
  Floats sums[kSums] = {};
  const auto accumulate = [&](int64_t k, bool fetches, auto read) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int j = 0; j < Columns; ++j) {
      const Floats lanes = read(right[j] + k);
      if (fetches) __builtin_prefetch(right[j] + k + ahead);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        sums[i * Columns + j] =
            mul_add(read(left + i * p.left_m + k), lanes, sums[i * Columns + j]);
      }
    }
  };
  const auto whole = [](const auto* from) { return load(from); };
  int64_t k = 0;
  constexpr int64_t kPerFetch = int64_t{sizeof(float)} / int64_t{sizeof(Right)};
  if constexpr (kPerFetch > 1) {
    for (; k + kPerFetch * kLanes <= p.k; k += kPerFetch * kLanes) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kPerFetch; ++i) accumulate(k + i * kLanes, i == 0, whole);
    }
  }
  for (; k + kLanes <= p.k; k += kLanes) accumulate(k, true, whole);
  if (k < p.k) accumulate(k, true, [&](const auto* from) { return load_first(from, p.k - k); });

  float totals[kSums];
#pragma GCC unroll 8
  for (int i = 0; i < kSums; i += kLanes) store(totals + i, sum_each(sums + i));
  for (int i = 0; i < Rows; ++i) {
    float* out = p.out + (row + i) * p.out_m;
    for (int64_t j = 0, own = column; j < Columns && own < p.n; ++j, own += share)
      out[own] = totals[i * Columns + j];
  }
}

template <typename Right>
void dot_all(const Product& p, const Right* weights) {
  if (p.m == 1) {
    for (int64_t column = 0; column < share_of(p, 8); ++column)
      dot_block<1, 8>(p, weights, 0, column);
  }
  constexpr int kRows = kRegisters / 8;
  for (int64_t column = 0; column < share_of(p, 4) && p.m > 1; ++column) {
    int64_t row = 0;
    for (; row + kRows <= p.m; row += kRows) dot_block<kRows, 4>(p, weights, row, column);
    for (; row + 2 <= p.m; row += 2) dot_block<2, 4>(p, weights, row, column);
    if (row < p.m) dot_block<1, 4>(p, weights, row, column);
  }
}

}  // namespace

void multiply_by_dots(const Product& p) {
  with_right(p, [&](const auto* weights) { dot_all(p, weights); });
  finish_all(p.epilogue, p.out, p.out_m, p.m, p.n);
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
