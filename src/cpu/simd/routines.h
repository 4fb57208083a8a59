// The precompiled SIMD routines that kernels are made of, as one table for each instruction set.
#pragma once

#include <cstdint>
#include <span>

#include "ops/primitives.h"

namespace firesteel::simd {

// Each maps tiles of one precision to another such tile, in which truth values are 0 and 1. Beside
// the primitives there are two for casts, and some for pairs of primitives.
// clang-format off
#define FIRESTEEL_POINTWISE_ROUTINES(X)                                                            \
  FIRESTEEL_ARITHMETIC_PRIMITIVES(X) X(RoundToBFloat16, 1, Floats) X(RoundToFloat16, 1, Floats)    \
  X(MulAdd, 3, Floats) X(MulMul, 3, Floats) X(AddMul, 3, Floats) X(SubMul, 3, Floats)              \
  X(MulSubFrom, 3, Floats)
// clang-format on

enum class Routine : uint8_t {
#define FIRESTEEL_ENUMERATE(name, ...) name,
  FIRESTEEL_POINTWISE_ROUTINES(FIRESTEEL_ENUMERATE) FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_ENUMERATE)
#undef FIRESTEEL_ENUMERATE
};

const PrimitiveInfo& info(Routine kind);

// Rows of adjacent floats or, for the wide routines, doubles. A splat operand has one number for
// each row.
struct Tile {
  float* data;
  int64_t row_stride;
};

// Indices into an array of tiles.
struct TileOperands {
  uint16_t out;
  uint16_t in[3];
};

using TileFunction = void (*)(const Tile* tiles, TileOperands operands, int64_t rows,
                              int64_t columns);

enum class Element : uint8_t {
  Float32,
  Float64,
  BFloat16,
  Float16,
  Bool,
  Int8,
  UInt8,
  Int32,
  Int64
};

// A block of memory of any element type, with strides in elements.
struct Strided {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};
using Transfer = void (*)(Strided memory, Tile tile, int64_t rows, int64_t columns);

// What happens to a result before it is stored, in this order. Null pointers do nothing.
struct Epilogue {
  const float *bias = nullptr, *scale = nullptr, *shift = nullptr;  // By column.
  const float* residual = nullptr;                                  // Laid out as the result is.
  float low = -__builtin_inff(), high = __builtin_inff();
  TileFunction activation = nullptr;

  bool operator==(const Epilogue&) const = default;
};

// out[m, n] = left[m, k] @ right[k, n], with the operands read in place.
struct Product {
  const float* left;
  int64_t left_m, left_k;
  const void* right;
  int64_t right_k, right_n;
  float* out;
  int64_t out_m;
  int64_t m, n, k;
  Epilogue epilogue = {};
  // What `pack` made of the right operand, which is then not read.
  const float* packed = nullptr;

  // Convolutions list offsets in place of strides: both of the left operand's, and the result's.
  const int64_t *left_rows = nullptr, *left_depths = nullptr, *out_rows = nullptr;
  // With `taps`, a stride of `right_k` leads to `right_n` adjacent weights, of which `used_taps`
  // count as values of k. Each has its place among those, or -1.
  const int64_t* taps = nullptr;
  int64_t used_taps = 1;

  // Half precision and bytes are widened in registers, or while it is packed.
  Element right_type = Element::Float32;
  bool adds = false;          // To what the result's memory holds.
  bool gathers_left = false;  // Its listed rows lie close together, and its depths far apart.

  [[nodiscard, gnu::always_inline]] int64_t right_bytes() const {
    return right_type == Element::Float32 ? 4 : right_type == Element::Int8 ? 1 : 2;
  }
  [[nodiscard, gnu::always_inline]] const char* right_at(int64_t offset) const {
    return static_cast<const char*>(right) + offset * right_bytes();
  }
};

// Some columns of weights with four bits each. The byte for column j also has column j + half.
struct Nibbles {
  const uint8_t* bytes;  // [depth][half]
  int64_t half, depth, group;
  const void* scales;  // [depth / group][columns][scale, zero], from the first of these columns.
  int64_t scales_stride;
  Element scale_type;
};

// From one matrix of a batch to the next, in elements.
struct Batch {
  int64_t count, left, right, out;
};

// The same in float64, for a whole product on one thread.
struct WideProduct {
  const double* left;
  int64_t left_m, left_k;
  const double* right;
  int64_t right_k, right_n;
  double* out;
  int64_t out_m;
  int64_t m, n, k;
  const double* bias;  // May be null.
};

// Splitting a product's columns at multiples of this wastes no lanes on any instruction set.
inline constexpr int64_t kProductPanel = 64;
// The floats of working memory that a product needs.
inline constexpr int64_t kProductScratch = 220'000;
// Those of a packed block of the right operand, which has to stay in this machine's L2.
int64_t block_floats();

// The rows of a left operand, or the columns of a right one, in half precision.
struct Lines {
  const void* data;
  int64_t line_stride, depth_stride;
  int64_t count, depth;
};

// The same with each two values of k in one word, and padded with zeros.
struct Pairs {
  float* data;
  bool by_line;          // A line's words are adjacent. Else a word has the next line's beside it.
  int64_t pitch;         // In words.
  int64_t count, depth;  // Multiples of kPairsBlock.
};
inline constexpr int64_t kPairsBlock = 32;

// One row of a result with channels last, in which each channel looks only at its own window.
struct WindowRow {
  const float* input;    // The first row that the windows cover, from column 0.
  const float* weights;  // [rows][columns][channels]. Null to take the maximum.
  float* out;
  int64_t channels, width, input_width;
  int64_t rows, columns;  // Of a window.
  int64_t row_stride, pixel_stride, out_stride;
  int64_t stride, dilation, padding;  // Along the row.
  Epilogue epilogue = {};
};

// One term of a weighted sum of pixels, or of whole rows of them.
struct Share {
  int64_t source;
  float weight;
};

// Result i is the sum of the shares from starts[i] to starts[i + 1]. All have `length` floats.
struct Blend {
  const float* sources;
  float* results;
  const Share* shares;
  const int64_t* starts;
  int64_t count, length;
};

// Winograd's F(2x2, 3x3) has 16 products in place of 36. Each of its 16 planes is a matrix.
struct Planes {
  float* data;
  int64_t stride;
};
inline constexpr int64_t kPlanes = 16;

// The weights of a 3x3 convolution, as the right operand of a product over the channels.
struct Filters {
  const float* data;
  int64_t depth, depth_stride;
  int64_t columns, column_stride;
  int64_t tap_stride;
  bool is_flipped;
};

struct WinogradRoutines {
  // Each of these two fills one row of the planes: from 4x4 pixels, or from 2x2.
  void (*spread_input)(const float* const* pixels, Planes to, int64_t channels);
  void (*spread_gradient)(const float* const* pixels, Planes to, int64_t channels);
  // Each plane becomes what `pack` would make of it.
  void (*spread_filters)(const Filters& filters, Planes to);
  // These two take one row of the planes to 2x2 pixels, or to 3x3 weights, at offsets into `out`.
  // A negative offset is skipped. They say whether all sums were finite.
  bool (*collect_output)(Planes from, float* out, const int64_t* offsets, int64_t channels,
                         const Epilogue& epilogue);
  bool (*collect_filters)(Planes from, float* out, int64_t tap_stride, int64_t channels);
};

struct LoopRoutines {
  // Bit i of `splats` says that operand i is a splat.
  TileFunction (*routine)(Routine kind, unsigned splats);
  Transfer (*gather)(Element element);
  Transfer (*scatter)(Element element);  // Null for a type that no routine gives.
  Transfer accumulate;                   // Adds to float64 totals, whose strides may be 0.
};

struct RoutineSet : LoopRoutines {
  LoopRoutines wide;  // In float64.
  const char* name;
  int64_t panel_width;  // It divides kProductPanel.
  void (*multiply)(const Product& product, float* scratch);
  // For matrices so small that a call for each would cost more than its arithmetic.
  void (*multiply_many)(const Product& first, const Batch& batch);
  // Lays out the right operand in k floats for each column, with n rounded up to kProductPanel.
  void (*pack)(const Product& product, float* to);
  // One row's product with them, given also its sum over each group.
  void (*dot_nibbles)(const Nibbles& right, const float* left, const float* sums, float* out);
  void (*widen_nibbles)(const Nibbles& from, float* to);  // As [depth][2 * half].
  // Takes the state of a Mersenne Twister to its next 624 words.
  void (*twist)(uint32_t* state);
  // Whether the 53 bits that each two of those words give are below the bound.
  void (*are_below)(const uint32_t* words, uint64_t bound, bool* out, int64_t count);
  void (*pair_up)(const Lines& from, const Pairs& to);
  void (*slide)(const WindowRow& row);
  // Adds to the gradient of the row's weights. The row's `out` has that of its results.
  void (*correlate)(const WindowRow& row, float* totals);
  void (*blend)(const Blend& blend);
  WinogradRoutines winograd;
  void (*multiply_wide)(const WideProduct& product, float* scratch);
  bool has_wide_functions;  // Else exp, tanh and their kin go to the C library one by one.
};

// The sets that this processor can run, best first.
std::span<const RoutineSet* const> available();
// The best set, or the one that FIRESTEEL_ISA names.
const RoutineSet& active();

}  // namespace firesteel::simd
