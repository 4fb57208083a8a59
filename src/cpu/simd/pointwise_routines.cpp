#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/pointwise.h"
#include "cpu/simd/vector_math.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

FIRESTEEL_INLINE Floats truth(Ints mask) { return mask ? splat(1) : Floats{}; }

template <Routine Kind>
FIRESTEEL_INLINE Floats apply(Floats a, Floats b, Floats c) {
  if constexpr (Kind == Routine::Neg) {
    return -a;
  } else if constexpr (Kind == Routine::Abs) {
    return abs(a);
  } else if constexpr (Kind == Routine::Relu) {
    return at_least(a, Floats{});
  } else if constexpr (Kind == Routine::Sqrt) {
    return sqrt(a);
  } else if constexpr (Kind == Routine::Rsqrt) {
    return 1 / sqrt(a);
  } else if constexpr (Kind == Routine::Exp) {
    return exp(a);
  } else if constexpr (Kind == Routine::Log) {
    return log(a);
  } else if constexpr (Kind == Routine::Tanh) {
    return tanh(a);
  } else if constexpr (Kind == Routine::Sigmoid) {
    return 1 / (1 + exp(-a));
  } else if constexpr (Kind == Routine::Silu) {
    return a / (1 + exp(-a));
  } else if constexpr (Kind == Routine::Erf) {
    return erf(a);
  } else if constexpr (Kind == Routine::Gelu) {
    return a * 0.5F * (1 + erf(a * 0.70710678F));
  } else if constexpr (Kind == Routine::GeluTanh) {
    return a * 0.5F * (1 + tanh(0.79788456F * mul_add(a * a * a, splat(0.044715F), a)));
  } else if constexpr (Kind == Routine::Sin) {
    return shifted_sine(a, 0);
  } else if constexpr (Kind == Routine::Cos) {
    return shifted_sine(a, 1);
  } else if constexpr (Kind == Routine::RoundToBFloat16) {
    return round_to_bfloat16(a);
  } else if constexpr (Kind == Routine::RoundToFloat16) {
    return round_to_float16(a);
  } else if constexpr (Kind == Routine::Max) {
    return maximum(a, b);
  } else if constexpr (Kind == Routine::Min) {
    return minimum(a, b);
  } else if constexpr (Kind == Routine::Equal) {
    return truth(a == b);
  } else if constexpr (Kind == Routine::NotEqual) {
    return truth(a != b);
  } else if constexpr (Kind == Routine::Less) {
    return truth(a < b);
  } else if constexpr (Kind == Routine::LessEqual) {
    return truth(a <= b);
  } else if constexpr (Kind == Routine::Clamp) {
    return minimum(maximum(a, b), c);
  } else {
    return arithmetic<Kind>(a, b, c);
  }
}

// One row of an operand; an operand that the routine lacks reads nothing.
template <bool Present, bool Splat>
class Reader {
 public:
  FIRESTEEL_INLINE Reader(const Tile* tiles, int index, int64_t row) {
    if constexpr (Present) data_ = tiles[index].data + row * tiles[index].row_stride;
    if constexpr (Splat) fixed_ = splat(*data_);
  }
  [[nodiscard]] FIRESTEEL_INLINE Floats at(int64_t column) const {
    return Present && !Splat ? load(data_ + column) : fixed_;
  }
  [[nodiscard]] FIRESTEEL_INLINE Floats first(int64_t column, int64_t count) const {
    return Present && !Splat ? load_first(data_ + column, count, 1) : fixed_;
  }

 private:
  const float* data_ = nullptr;
  Floats fixed_{};
};

template <Routine Kind, int Arity, unsigned Splats>
struct Pointwise {
  static void run(const Tile* tiles, TileOperands operands, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const Reader<true, (Splats & 1) != 0> a(tiles, operands.in[0], row);
      const Reader<(Arity > 1), (Splats & 2) != 0> b(tiles, operands.in[1], row);
      const Reader<(Arity > 2), (Splats & 4) != 0> c(tiles, operands.in[2], row);
      float* out = tiles[operands.out].data + row * tiles[operands.out].row_stride;
      int64_t i = 0;
#pragma GCC unroll 2
      for (; i + kLanes <= columns; i += kLanes) {
        store(out + i, apply<Kind>(a.at(i), b.at(i), c.at(i)));
      }
      if (const int64_t rest = columns - i; rest > 0) {
        store_first(out + i, rest,
                    apply<Kind>(a.first(i, rest), b.first(i, rest), c.first(i, rest)));
      }
    }
  }
};

}  // namespace

TileFunction pointwise_routine(Routine kind, unsigned splats) {
  switch (kind) {
#define FIRESTEEL_CASE(name, arity, typing) \
  case Routine::name: return with_splats<Pointwise, Routine::name, arity>(splats);
    FIRESTEEL_POINTWISE_ROUTINES(FIRESTEEL_CASE)
#undef FIRESTEEL_CASE
#define FIRESTEEL_CASE(name, ...) case Routine::name:
    FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_CASE)
#undef FIRESTEEL_CASE
    break;
  }
  return nullptr;
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
