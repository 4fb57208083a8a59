// Matrix products that need no lasting copy of the weights, because those may be written unseen.
//
// A block of the right operand is laid out as panels of columns, in memory that stays in L2. Strips
// of rows of the left operand then pass over it, each with its results in registers.
#include "cpu/simd/epilogue.h"
#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"
#include "cpu/tuning.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

using cpu::kCacheLineFloats, cpu::kDeepestBlock, cpu::kDeepestBlockForCopies, cpu::kDeepestPanel,
    cpu::kGroupRows, cpu::kMostRowsForDots, cpu::kMostRowsForPanels;

constexpr int kStripRows = 6;
constexpr int64_t kStripPitch = 8;  // In the copy of a transposed left operand.
constexpr int64_t kCopyFloats = kGroupRows / kStripRows * kStripPitch * kDeepestBlockForCopies;
static_assert(cpu::kMostBlockFloats * 5 / 4 + kCopyFloats <= kProductScratch &&
              kDeepestPanel * kPanelWidth + kCopyFloats <= kProductScratch);

// Columns of the right operand, for `depth` values of k from `start`.
struct Block {
  int64_t start, depth;
  int64_t column, width;
  const float* data = nullptr;
  int64_t stride = kPanelWidth, panel_stride = 0;
};

template <typename Right>
void pack_taps(const Product& p, const Right* right, const Block& panel, float* to) {
  for (int64_t k = 0; k < panel.depth; k += p.used_taps, to += p.used_taps * kPanelWidth) {
    const Right* from =
        right + (panel.start + k) / p.used_taps * p.right_k + panel.column * p.right_n;
    for (int64_t j = 0; j < panel.width; j += kLanes) {
      const int64_t width = smaller(panel.width - j, kLanes);
      for (int64_t tap = 0; tap < p.right_n; tap += kLanes) {
        const int64_t count = smaller(p.right_n - tap, kLanes);
        Floats block[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i)
          block[i] = load_first(from + (j + smaller(i, width - 1)) * p.right_n + tap, count);
        transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          if (i < count && p.taps[tap + i] >= 0)
            store(to + p.taps[tap + i] * kPanelWidth + j, block[i]);
        }
      }
    }
  }
}

template <typename Right>
void pack_panel(const Product& p, const Right* right, const Block& panel, float* to) {
  if (p.taps != nullptr) return pack_taps(p, right, panel, to);
  const Right* from = right + panel.start * p.right_k + panel.column * p.right_n;
  if (p.right_n == 1) {
    for (int64_t k = 0; k < panel.depth; ++k, from += p.right_k, to += kPanelWidth) {
      __builtin_prefetch(from + 8 * p.right_k);
      for (int64_t j = 0; j < panel.width; j += kLanes)
        store(to + j, load_some(from + j, smaller(panel.width - j, kLanes)));
    }
    return;
  }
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
      Right lanes[kLanes] = {};
      for (int64_t i = 0; i < width; ++i) lanes[i] = from[k * p.right_k + (j + i) * p.right_n];
      store(to + k * kPanelWidth + j, load(lanes));
    }
  }
}

void pack_block(const Product& p, const Block& block, float* to) {
  with_right(p, [&](const auto* right) {
    for (int64_t j = 0; j < block.width; j += kPanelWidth, to += block.depth * kPanelWidth) {
      pack_panel(
          p, right,
          {block.start, block.depth, block.column + j, smaller(kPanelWidth, block.width - j)}, to);
    }
  });
}

// Fetches the next block's memory a line at a time while the present one is multiplied.
struct Lookahead {
  const char* run = nullptr;
  int64_t runs = 0, run_stride = 0, run_length = 0, offset = 0;  // In bytes.

  FIRESTEEL_INLINE void advance() {
    if (runs == 0) return;
    __builtin_prefetch(run + offset, 0, 2);
    offset += kCacheLineFloats * int64_t{sizeof(float)};
    if (offset >= run_length) {
      offset = 0;
      run += run_stride;
      --runs;
    }
  }
};

Lookahead after(const Product& p, const Block& block) {
  int64_t start = block.start + block.depth, column = block.column;
  if (start == p.k) {
    start = 0;
    column += block.width;
  }
  if (column >= p.n) return {};
  const int64_t depth = smaller(block.depth, p.k - start),
                width = smaller(block.width, p.n - column);
  if (p.packed != nullptr) {
    constexpr int64_t kPanelBytes = kPanelWidth * sizeof(float);
    return {reinterpret_cast<const char*>(p.packed + column * p.k + start * kPanelWidth),
            (width + kPanelWidth - 1) / kPanelWidth, p.k * kPanelBytes, depth * kPanelBytes};
  }
  const char* first = p.right_at(start / p.used_taps * p.right_k + column * p.right_n);
  const int64_t bytes = p.right_bytes();
  if (p.right_k == 1 && p.taps == nullptr) return {first, width, p.right_n * bytes, depth * bytes};
  return {first, depth / p.used_taps, p.right_k * bytes, width * p.right_n * bytes};
}

// Rows of the left operand, from the block's first k.
struct Strip {
  int64_t row;
  const float* left;
  int64_t left_m, left_k;
};

FIRESTEEL_INLINE int64_t out_offset(const Product& p, int64_t row) {
  return p.out_rows != nullptr ? p.out_rows[row] : row * p.out_m;
}

template <int Rows, int Vectors, bool Listed>
[[gnu::noinline]] void multiply_tile(const Product& p, const Block& panel, const Strip& strip,
                                     Lookahead& shared) {
  const float* left[Rows];
  float* out[Rows];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    left[i] = strip.left + (Listed ? p.left_rows[strip.row + i] : i * strip.left_m);
    out[i] = p.out + out_offset(p, strip.row + i) + panel.column;
#pragma GCC unroll 8
    for (int64_t j = 0; j < Vectors * kLanes; j += kCacheLineFloats) {
      __builtin_prefetch(out[i] + j, 1);
      if (p.epilogue.residual != nullptr)
        __builtin_prefetch(p.epilogue.residual + (out[i] - p.out) + j);
    }
  }
  const int64_t* depths = Listed ? p.left_depths + panel.start : nullptr;
  const float* right = panel.data;
  const int64_t left_k = strip.left_k, stride = panel.stride;
  int64_t offset = 0;
  Floats sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) sums[i][j] = Floats{};
  }
  const auto accumulate = [&]() __attribute__((always_inline)) {
    if constexpr (Listed) offset = *depths++;
    Floats weights[Vectors];
#pragma GCC unroll 8
    for (int64_t j = 0; j < Vectors; ++j) weights[j] = load(right + j * kLanes);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Floats x = splat(left[i][offset]);
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) sums[i][j] = mul_add(x, weights[j], sums[i][j]);
    }
    if constexpr (!Listed) offset += left_k;
    right += stride;
    // Or the compiler keeps pointers for each of the unrolled turns, and runs out of registers.
    asm("" : "+r"(offset), "+r"(right));
  };
  int64_t k = panel.depth;
  for (; k >= 4 && shared.runs > 0; k -= 4) {
    shared.advance();
    accumulate();
    accumulate();
    shared.advance();
    accumulate();
    accumulate();
  }
  for (; k >= 4; k -= 4) {
    accumulate();
    accumulate();
    accumulate();
    accumulate();
  }
#pragma GCC unroll 1
  for (; k > 0; --k) accumulate();

  const int64_t last = panel.width - int64_t{Vectors - 1} * kLanes;
  const auto store_all = [&](int64_t last_count, bool adds) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (int64_t j = 0; j < Vectors; ++j) {
        const int64_t count = j == Vectors - 1 ? last_count : kLanes;
        float* to = out[i] + j * kLanes;
        store_some(to, count, adds ? sums[i][j] + load_some(to, count) : sums[i][j]);
      }
    }
  };
  const bool adds = p.adds || panel.start > 0;
  if (last != kLanes) return store_all(last, adds);
  return adds ? store_all(kLanes, true) : store_all(kLanes, false);
}

[[gnu::noinline]] void finish_strip(const Product& p, const Block& block, int64_t row,
                                    int64_t rows) {
  const Epilogue e = p.epilogue;
  for (int64_t i = 0; i < rows && !is_idle(e); ++i)
    finish_row(e, p.out, out_offset(p, row + i), block.column, block.column + block.width);
  activate(e, p.out + row * p.out_m + block.column, p.out_m, rows, block.width);
}

template <int Rows, bool Listed, int Vectors = kPanelVectors>
FIRESTEEL_INLINE void multiply_panel(const Product& p, const Block& panel, const Strip& strip,
                                     Lookahead& lookahead) {
  if constexpr (Vectors > 1) {
    if (panel.width <= int64_t{Vectors - 1} * kLanes)
      return multiply_panel<Rows, Listed, Vectors - 1>(p, panel, strip, lookahead);
  }
  multiply_tile<Rows, Vectors, Listed>(p, panel, strip, lookahead);
}

template <bool Listed, int Rows = kStripRows>
FIRESTEEL_INLINE void multiply_strip(const Product& p, const Block& block, const Strip& strip,
                                     int64_t rows, Lookahead& lookahead) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_strip<Listed, Rows - 1>(p, block, strip, rows, lookahead);
  }
  Block panel = block;
  for (int64_t j = 0; j < block.width; j += kPanelWidth, panel.data += block.panel_stride) {
    panel.column = block.column + j;
    panel.width = smaller(kPanelWidth, block.width - j);
    multiply_panel<Rows, Listed>(p, panel, strip, lookahead);
  }
}

// Walking down the columns of a transposed operand would use a fraction of each line that it reads.
void pack_strips(const Product& p, const Block& block, int64_t row, int64_t rows, float* to) {
  const float* from = p.left + row + block.start * p.left_k;
  for (int64_t k = 0; k < block.depth; ++k, from += p.left_k, to += kStripPitch) {
    for (int64_t i = 0; i < kGroupRows; i += kCacheLineFloats)
      __builtin_prefetch(from + 6 * p.left_k + i);
    float* strip = to;
    int64_t i = 0;
    for (; i + kStripPitch <= rows; i += kStripRows, strip += block.depth * kStripPitch)
      __builtin_memcpy(strip, from + i, kStripPitch * sizeof(float));
    for (; i < rows; i += kStripRows, strip += block.depth * kStripPitch) {
      for (int64_t j = 0; j < smaller(kStripRows, rows - i); ++j) strip[j] = from[i + j];
    }
  }
}

void gather_strips(const Product& p, const Block& block, int64_t row, int64_t rows, float* to) {
  const int64_t* depths = p.left_depths + block.start;
  for (int64_t i = 0; i < rows; i += kStripRows) {
    const int64_t* own = p.left_rows + row + i;
    bool is_run = row + i + kStripPitch <= p.m;
    for (int64_t j = 1; j < kStripPitch && is_run; ++j) is_run = own[j] == own[0] + j;
    for (int64_t k = 0; k < block.depth; ++k, to += kStripPitch) {
      const float* from = p.left + depths[k];
      if (is_run) {
        __builtin_memcpy(to, from + own[0], kStripPitch * sizeof(float));
      } else {
        for (int64_t j = 0; j < smaller(kStripRows, rows - i); ++j) to[j] = from[own[j]];
      }
    }
  }
}

// The processor cannot foresee these. One offset in a line's worth meets most lines of a patch.
void fetch_listed(const Product& p, const Block& block, int64_t row) {
  for (int64_t k = block.start; k < block.start + block.depth; k += kCacheLineFloats) {
    for (int64_t i = row; i < smaller(p.m, row + kStripRows); ++i)
      __builtin_prefetch(p.left + p.left_rows[i] + p.left_depths[k], 0, 2);
  }
}

bool copies_left(const Product& p) {
  return p.left_rows != nullptr ? p.gathers_left : p.left_m == 1 && p.left_k > 2 * kCacheLineFloats;
}

void multiply_block(const Product& p, const Block& block, float* strips) {
  Lookahead lookahead = after(p, block);
  const bool is_listed = p.left_rows != nullptr;
  const bool packs = copies_left(p) && block.width > kPanelWidth;
  for (int64_t row = 0; row < p.m;) {
    const int64_t rest = p.m - row, within = row % kGroupRows;
    // Two short strips are quicker than a full one and a very short one.
    const int64_t rows =
        !packs && rest > kStripRows && rest < kStripRows + 3 ? 4 : smaller(rest, kStripRows);
    Strip strip = {row, p.left, p.left_m, p.left_k};
    if (packs) {
      if (within == 0)
        (is_listed ? gather_strips : pack_strips)(p, block, row, smaller(rest, kGroupRows), strips);
      strip = {row, strips + within / kStripRows * block.depth * kStripPitch, 1, kStripPitch};
    } else if (!is_listed) {
      strip.left += row * p.left_m + block.start * p.left_k;
      // The processor follows a row by itself once that has begun.
      for (int64_t next = kStripRows; next < smaller(rest, int64_t{2} * kStripRows); ++next)
        __builtin_prefetch(strip.left + next * p.left_m, 0, 2);
    }
    if (is_listed && !packs) {
      fetch_listed(p, block, row + rows);
      multiply_strip<true>(p, block, strip, rows, lookahead);
    } else {
      multiply_strip<false>(p, block, strip, rows, lookahead);
    }
    if (block.start + block.depth == p.k) finish_strip(p, block, row, rows);
    row += rows;
  }
}

// The size of equal parts that are multiples of `unit`, and no larger than `most` or that.
int64_t even_part(int64_t whole, int64_t most, int64_t unit) {
  const int64_t units = (whole + unit - 1) / unit, fit = most < unit ? 1 : most / unit;
  const int64_t parts = (units + fit - 1) / fit;
  return (units + parts - 1) / parts * unit;
}

void multiply_by_panels(const Product& p, float* scratch) {
  const bool is_narrow = p.m <= kMostRowsForPanels && p.left_m != 1 && !p.gathers_left;
  const int64_t most = copies_left(p) ? kDeepestBlockForCopies
                       : is_narrow    ? kDeepestPanel
                                      : kDeepestBlock;
  const int64_t depth = even_part(p.k, most, p.taps != nullptr ? p.used_taps : kCacheLineFloats);
  const int64_t floats = is_narrow        ? cpu::kFloatsOfNarrowBlock
                         : copies_left(p) ? block_floats() * 5 / 4
                                          : block_floats();
  const int64_t width = even_part(p.n, floats / depth, kPanelWidth);
  for (int64_t column = 0; column < p.n; column += width) {
    for (int64_t start = 0; start < p.k; start += depth) {
      Block block = {start, smaller(depth, p.k - start), column, smaller(width, p.n - column)};
      if (p.packed != nullptr) {
        block.data = p.packed + column * p.k + start * kPanelWidth;
        block.panel_stride = p.k * kPanelWidth;
      } else if (p.right_n == 1 && p.taps == nullptr && p.m <= kMostRowsForDots &&
                 block.width % kLanes == 0 && p.right_type == Element::Float32) {
        block.data = static_cast<const float*>(p.right) + start * p.right_k + column;
        block.stride = p.right_k;
        block.panel_stride = kPanelWidth;
      } else {
        pack_block(p, block, scratch);
        block.data = scratch;
        block.panel_stride = block.depth * kPanelWidth;
      }
      multiply_block(p, block, scratch + kProductScratch - kCopyFloats);
    }
  }
}

}  // namespace

void multiply(const Product& p, float* scratch) {
  const bool is_simple = p.left_rows == nullptr && p.packed == nullptr && !p.adds;
  const bool along_k =
      p.left_k == 1 && p.right_k == 1 && p.taps == nullptr && p.out_rows == nullptr;
  // A tile would be all stores, or mostly idle lanes.
  const bool is_slight = p.n < 4 ? p.k < int64_t{2} * kLanes || (!along_k && p.m < 4)
                                 : p.k <= 2 && p.right_n == 1 && p.n >= kLanes;
  if (is_simple && is_slight && p.right_type == Element::Float32 && p.taps == nullptr &&
      p.out_rows == nullptr) {
    multiply_many(p, {1});
  } else if (is_simple && along_k && (p.m <= kMostRowsForDots || p.n < kLanes)) {
    multiply_by_dots(p);
  } else {
    multiply_by_panels(p, scratch);
  }
}

void pack(const Product& p, float* to) { pack_block(p, {0, p.k, 0, p.n}, to); }

}  // namespace firesteel::simd::FIRESTEEL_ISA
