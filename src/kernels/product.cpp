// Matrix products that keep no copy of the weights, because those may be written unseen.
//
// With few rows, each result is a dot product along the operands' own memory. With many, one panel
// of the right operand at a time is laid out by columns in a buffer that stays in cache.
#include "kernels/families.h"
#include "kernels/vector.h"

namespace firesteel::kernels::FIRESTEEL_ISA {
namespace {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int64_t kPanelWidth = int64_t{kPanelVectors} * kLanes;
constexpr int64_t kPanelDepth = 256;
constexpr int kBlockRows = 6;
constexpr int64_t kMostRowsForDots = 20;
constexpr int64_t kLine = 16;

// `Rows` rows against `Columns` columns, both adjacent along k.
template <int Rows, int Columns>
FIRESTEEL_INLINE void dot_block(const Product& p, int64_t row, int64_t column) {
  constexpr int kSums = (Rows * Columns + kLanes - 1) / kLanes * kLanes;
  const int64_t columns = smaller(Columns, p.n - column);
  const float* left = p.left + row * p.left_m;
  const float* right[Columns];
  // Columns past the edge repeat the last one, and are not stored.
  for (int j = 0; j < Columns; ++j)
    right[j] = p.right + (column + smaller(j, columns - 1)) * p.right_n;
  Floats sums[kSums] = {};
  const auto accumulate = [&](int64_t k, auto read) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int j = 0; j < Columns; ++j) {
      const Floats weights = read(right[j] + k);
      __builtin_prefetch(right[j] + k + Columns * p.right_n);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        sums[i * Columns + j] =
            mul_add(read(left + i * p.left_m + k), weights, sums[i * Columns + j]);
      }
    }
  };
  int64_t k = 0;
  for (; k + kLanes <= p.k; k += kLanes)
    accumulate(k, [](const float* from) { return load(from); });
  if (k < p.k) accumulate(k, [&](const float* from) { return load_first(from, p.k - k); });

  float totals[kSums];
#pragma GCC unroll 8
  for (int i = 0; i < kSums; i += kLanes) store(totals + i, sum_each(sums + i));
  for (int i = 0; i < Rows; ++i) {
    float* out = p.out + (row + i) * p.out_m + column;
    for (int64_t j = 0; j < columns; ++j) {
      out[j] = totals[i * Columns + j] + (p.bias != nullptr ? p.bias[column + j] : 0);
    }
  }
}

void multiply_by_dots(const Product& p) {
  if (p.m == 1) {
    for (int64_t column = 0; column < p.n; column += 8) dot_block<1, 8>(p, 0, column);
    return;
  }
  constexpr int kRows = kRegisters / 8;
  for (int64_t column = 0; column < p.n; column += 4) {
    int64_t row = 0;
    for (; row + kRows <= p.m; row += kRows) dot_block<kRows, 4>(p, row, column);
    for (; row + 2 <= p.m; row += 2) dot_block<2, 4>(p, row, column);
    if (row < p.m) dot_block<1, 4>(p, row, column);
  }
}

// kPanelWidth columns of the right operand, for `depth` values of k from `start`.
struct Panel {
  const float* data;
  int64_t stride;
  int64_t start, depth;
  int64_t column, width;
};

void pack(const Product& p, const Panel& panel, float* to) {
  const float* from = p.right + panel.start * p.right_k + panel.column * p.right_n;
  for (int64_t j = 0; j < panel.width; j += kLanes) {
    const int64_t width = smaller(panel.width - j, kLanes);
    int64_t k = 0;
    for (; p.right_k == 1 && k + kLanes <= panel.depth; k += kLanes) {
      Floats block[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        block[i] = load(from + (j + smaller(i, width - 1)) * p.right_n + k);
      transpose(block);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(to + (k + i) * kPanelWidth + j, block[i]);
    }
    for (; k < panel.depth; ++k) {
      const float* source = from + k * p.right_k + j * p.right_n;
      Floats x = p.right_n == 1 ? load_first(source, width) : Floats{};
      for (int64_t i = 0; p.right_n != 1 && i < width; ++i) x[i] = source[i * p.right_n];
      store(to + k * kPanelWidth + j, x);
    }
  }
}

// Fetches the next panel's memory a line at a time while the present one is multiplied.
struct Lookahead {
  const float* run = nullptr;
  int64_t runs = 0, run_stride = 0, run_length = 0, offset = 0;

  FIRESTEEL_INLINE void advance() {
    if (runs == 0) return;
    __builtin_prefetch(run + offset, 0, 2);
    offset += kLine;
    if (offset >= run_length) {
      offset = 0;
      run += run_stride;
      --runs;
    }
  }
};

Lookahead after(const Product& p, const Panel& panel) {
  int64_t start = panel.start + panel.depth, column = panel.column;
  if (start == p.k) {
    start = 0;
    column += kPanelWidth;
  }
  if (column >= p.n) return {};
  const int64_t depth = smaller(kPanelDepth, p.k - start),
                width = smaller(kPanelWidth, p.n - column);
  const float* first = p.right + start * p.right_k + column * p.right_n;
  if (p.right_k == 1) return {first, width, p.right_n, depth};
  return {first, depth, p.right_k, width};
}

template <int Rows, int Vectors>
void panel_block(const Product& p, const Panel& panel, int64_t row, Lookahead& lookahead) {
  float* out = p.out + row * p.out_m + panel.column;
  const int64_t last = panel.width - int64_t{Vectors - 1} * kLanes;
  Floats sums[Rows][Vectors] = {};
  const float* left = p.left + row * p.left_m + panel.start * p.left_k;
  const float* right = panel.data;
  const int64_t left_m = p.left_m, left_k = p.left_k, stride = panel.stride;
  const auto accumulate = [&]() __attribute__((always_inline)) {
    Floats weights[Vectors];
#pragma GCC unroll 8
    for (int64_t j = 0; j < Vectors; ++j) weights[j] = load(right + j * kLanes);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Floats x = splat(left[i * left_m]);
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) sums[i][j] = mul_add(x, weights[j], sums[i][j]);
    }
    left += left_k;
    right += stride;
  };
  int64_t k = panel.depth;
  for (; k >= 4; k -= 4) {
    lookahead.advance();
#pragma GCC unroll 4
    for (int repeat = 0; repeat < 4; ++repeat) accumulate();
  }
  for (; k > 0; --k) accumulate();

#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    float* to = out + i * p.out_m;
    const float* addend = panel.start > 0     ? to
                          : p.bias != nullptr ? p.bias + panel.column
                                              : nullptr;
#pragma GCC unroll 8
    for (int64_t j = 0; j < Vectors; ++j) {
      const int64_t count = j == Vectors - 1 ? last : kLanes;
      Floats x = sums[i][j];
      if (count == kLanes) {
        if (addend != nullptr) x += load(addend + j * kLanes);
        store(to + j * kLanes, x);
      } else {
        if (addend != nullptr) x += load_first(addend + j * kLanes, count);
        store_first(to + j * kLanes, count, x);
      }
    }
  }
}

template <int Vectors = kPanelVectors>
void multiply_panel(const Product& p, const Panel& panel) {
  if constexpr (Vectors > 1) {
    if (panel.width <= int64_t{Vectors - 1} * kLanes) return multiply_panel<Vectors - 1>(p, panel);
  }
  Lookahead lookahead = after(p, panel);
  int64_t row = 0;
  for (; row + kBlockRows <= p.m; row += kBlockRows) {
    panel_block<kBlockRows, Vectors>(p, panel, row, lookahead);
  }
  for (; row + 4 <= p.m; row += 4) panel_block<4, Vectors>(p, panel, row, lookahead);
  for (; row + 2 <= p.m; row += 2) panel_block<2, Vectors>(p, panel, row, lookahead);
  if (row < p.m) panel_block<1, Vectors>(p, panel, row, lookahead);
}

void multiply_by_panels(const Product& p) {
  alignas(64) float buffer[kPanelDepth * kPanelWidth];
  for (int64_t column = 0; column < p.n; column += kPanelWidth) {
    for (int64_t start = 0; start < p.k; start += kPanelDepth) {
      Panel panel = {buffer, kPanelWidth,
                     start,  smaller(kPanelDepth, p.k - start),
                     column, smaller(kPanelWidth, p.n - column)};
      if (p.right_n == 1 && p.m <= kMostRowsForDots && panel.width % kLanes == 0) {
        panel.data = p.right + start * p.right_k + column;
        panel.stride = p.right_k;
      } else {
        pack(p, panel, buffer);
      }
      multiply_panel(p, panel);
    }
  }
}

}  // namespace

void multiply(const Product& product) {
  const bool along_k = product.left_k == 1 && product.right_k == 1;
  if (along_k && (product.m <= kMostRowsForDots || product.n < kLanes)) {
    multiply_by_dots(product);
  } else {
    multiply_by_panels(product);
  }
}

}  // namespace firesteel::kernels::FIRESTEEL_ISA
