// The precompiled SIMD steps, as one table per instruction set.
#pragma once

#include <cstdint>
#include <span>

namespace firesteel::kernels {

// clang-format off
// name, operands. Every step maps tiles of one precision to another such tile; truth values are 0 and 1.
#define FIRESTEEL_POINTWISE_STEPS(X)                                                               \
  X(Copy, 1) X(Neg, 1) X(Abs, 1) X(Relu, 1) X(Sqrt, 1) X(Rsqrt, 1) X(Exp, 1) X(Log, 1) X(Tanh, 1) \
  X(Sigmoid, 1) X(Silu, 1) X(Erf, 1) X(Gelu, 1) X(GeluTanh, 1) X(Sin, 1) X(Cos, 1) X(Cube, 1)     \
  X(RoundToBFloat16, 1)                                                                            \
  X(Add, 2) X(Sub, 2) X(Mul, 2) X(Div, 2) X(Max, 2) X(Min, 2)                                      \
  X(Equal, 2) X(NotEqual, 2) X(Less, 2) X(LessEqual, 2)                                            \
  X(Select, 3) X(Clamp, 3) X(MulAdd, 3) X(MulMul, 3) X(AddMul, 3) X(SubMul, 3) X(MulSubFrom, 3)

// name, operands, whether a row shrinks to one number. These steps need whole rows.
#define FIRESTEEL_ROW_STEPS(X) \
  X(RowSum, 1, true) X(RowMean, 1, true) X(RowMax, 1, true) X(Softmax, 1, false) \
  X(SafeSoftmax, 1, false) X(LogSoftmax, 1, false) X(Standardize, 2, false)
// clang-format on

enum class StepKind : uint8_t {
#define FIRESTEEL_ENUMERATE(name, ...) name,
  FIRESTEEL_POINTWISE_STEPS(FIRESTEEL_ENUMERATE) FIRESTEEL_ROW_STEPS(FIRESTEEL_ENUMERATE)
#undef FIRESTEEL_ENUMERATE
};

struct StepInfo {
  const char* name;
  int arity;
  bool needs_rows;
  bool reduces;
};
const StepInfo& info(StepKind kind);

// Rows of adjacent floats or, for the wide steps, doubles. A splat operand has one number for each
// row.
struct Tile {
  float* data;
  int64_t row_stride;
};

// Indices into an array of tiles.
struct StepOperands {
  uint16_t out;
  uint16_t in[3];
};

using StepKernel = void (*)(const Tile* tiles, StepOperands operands, int64_t rows,
                            int64_t columns);

enum class Element : uint8_t { Float32, Float64, BFloat16, Bool, UInt8, Int32, Int64 };

// A block of memory of any element type, with strides in elements.
struct Strided {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};
using TransferKernel = void (*)(Strided memory, Tile tile, int64_t rows, int64_t columns);

// What happens to a result before it is stored, in this order. Null pointers do nothing.
struct Epilogue {
  const float *bias = nullptr, *scale = nullptr, *shift = nullptr;  // By column.
  const float* residual = nullptr;                                  // Laid out as the result is.
  float low = -__builtin_inff(), high = __builtin_inff();
  StepKernel activation = nullptr;
};

// out[m, n] = left[m, k] @ right[k, n], with the operands read in place.
struct Product {
  const float* left;
  int64_t left_m, left_k;
  const float* right;
  int64_t right_k, right_n;
  float* out;
  int64_t out_m;
  int64_t m, n, k;
  Epilogue epilogue = {};
  // What `pack` made of the right operand, which is then not read.
  const float* packed = nullptr;

  // Convolutions list offsets in place of strides: both of the left operand's, and the result's.
  const int64_t *left_rows = nullptr, *left_depths = nullptr, *out_rows = nullptr;
  // With `taps`, a step of `right_k` leads to `right_n` adjacent weights, of which `used_taps`
  // count as steps of k. Each has its place among those, or -1.
  const int64_t* taps = nullptr;
  int64_t used_taps = 1;
};

// Splitting a product's columns at multiples of this wastes no lanes on any instruction set.
inline constexpr int64_t kProductPanel = 64;
// The floats of working memory that a product needs.
inline constexpr int64_t kProductScratch = 120'000;

// One row of a result with channels last, in which each channel looks only at its own window.
struct WindowRow {
  const float* input;    // The first row that the windows cover, from column 0.
  const float* weights;  // [rows][columns][channels]. Null to take the maximum.
  float* out;
  int64_t channels, width, input_width;
  int64_t rows, columns;  // Of a window.
  int64_t row_stride, pixel_stride, out_stride;
  int64_t step, dilation, padding;  // Along the row.
  Epilogue epilogue = {};
};

struct LoopKernels {
  // Bit i of `splats` says that operand i is a splat.
  StepKernel (*step)(StepKind kind, unsigned splats);
  TransferKernel (*gather)(Element element);
  TransferKernel (*scatter)(Element element);  // Null for a type that no step gives.
  TransferKernel accumulate;                   // Adds to float64 totals, whose strides may be 0.
};

struct KernelSet : LoopKernels {
  LoopKernels wide;  // In float64.
  const char* name;
  void (*multiply)(const Product& product, float* scratch);
  // Lays out the right operand in k floats for each column, with n rounded up to kProductPanel.
  void (*pack)(const Product& product, float* to);
  void (*slide)(const WindowRow& row);
};

// The sets that this processor can run, best first.
std::span<const KernelSet* const> available();
// The best set, or the one that FIRESTEEL_ISA names.
const KernelSet& active();

}  // namespace firesteel::kernels
