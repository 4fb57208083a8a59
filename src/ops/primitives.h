// The arithmetic that forms are written in. This header needs none of torch's.
#pragma once

#include <cstdint>

namespace firesteel {

// clang-format off
// Each is X(name, operands, typing).
#define FIRESTEEL_ARITHMETIC_PRIMITIVES(X)                                                         \
  X(Copy, 1, Floats) X(Neg, 1, Floats) X(Abs, 1, Floats) X(Relu, 1, Floats) X(Sqrt, 1, Floats)     \
  X(Rsqrt, 1, Floats) X(Exp, 1, Floats) X(Log, 1, Floats) X(Tanh, 1, Floats)                       \
  X(Sigmoid, 1, Floats) X(Silu, 1, Floats) X(Erf, 1, Floats) X(Gelu, 1, Floats)                    \
  X(GeluTanh, 1, Floats) X(Sin, 1, Floats) X(Cos, 1, Floats) X(Cube, 1, Floats)                    \
  X(Add, 2, Floats) X(Sub, 2, Floats) X(Mul, 2, Floats) X(Div, 2, Floats) X(Max, 2, Floats)        \
  X(Min, 2, Floats) X(Clamp, 3, Floats)                                                            \
  X(Equal, 2, Comparison) X(NotEqual, 2, Comparison) X(Less, 2, Comparison)                        \
  X(LessEqual, 2, Comparison) X(Select, 3, Choice)

// These need whole rows.
#define FIRESTEEL_ROW_PRIMITIVES(X)                                                                \
  X(RowSum, 1, RowToNumber) X(RowMean, 1, RowToNumber) X(RowMax, 1, RowToNumber)                   \
  X(Softmax, 1, RowToRow) X(SafeSoftmax, 1, RowToRow) X(LogSoftmax, 1, RowToRow)                   \
  X(Standardize, 2, RowToRow)

#define FIRESTEEL_PRIMITIVES(X)                                                                    \
  FIRESTEEL_ARITHMETIC_PRIMITIVES(X) FIRESTEEL_ROW_PRIMITIVES(X)                                   \
  X(And, 2, Logic) X(Or, 2, Logic) X(Xor, 2, Logic) X(Not, 1, Logic) X(Cast, 1, Conversion)     \
  X(Take, 3, Lookup)
// clang-format on

enum class Primitive : uint8_t {
#define FIRESTEEL_ENUMERATE(name, ...) name,
  FIRESTEEL_PRIMITIVES(FIRESTEEL_ENUMERATE)
#undef FIRESTEEL_ENUMERATE
};

// What a primitive takes and gives. All its floats have one dtype.
enum class Typing : uint8_t {
  Floats,
  Comparison,  // From floats to a bool.
  Choice,      // From a bool and two floats to one of those.
  Logic,       // From bools to a bool.
  RowToNumber,
  RowToRow,
  Conversion,  // From any dtype to another, rounding as torch does.
  Lookup,      // From a table, an index and a constant dimension to the element there.
};

struct PrimitiveInfo {
  const char* name;
  int arity;
  Typing typing;

  [[nodiscard]] constexpr bool reduces() const { return typing == Typing::RowToNumber; }
  [[nodiscard]] constexpr bool needs_rows() const {
    return reduces() || typing == Typing::RowToRow;
  }
};

#define FIRESTEEL_DESCRIBE(name, arity, typing) {#name, arity, Typing::typing},
inline constexpr PrimitiveInfo kPrimitives[] = {FIRESTEEL_PRIMITIVES(FIRESTEEL_DESCRIBE)};

constexpr const PrimitiveInfo& info(Primitive primitive) {
  return kPrimitives[static_cast<int>(primitive)];
}

}  // namespace firesteel
