#include "kernels/families.h"
#include "kernels/pointwise.h"
#include "kernels/vector_math.h"

namespace firesteel::kernels::FIRESTEEL_ISA {
namespace {

FIRESTEEL_INLINE Floats truth(Ints mask) { return mask ? splat(1) : Floats{}; }

template <StepKind Kind>
FIRESTEEL_INLINE Floats apply(Floats a, Floats b, Floats c) {
  switch (Kind) {
    case StepKind::Neg: return -a;
    case StepKind::Abs: return abs(a);
    case StepKind::Relu: return at_least(a, Floats{});
    case StepKind::Sqrt: return sqrt(a);
    case StepKind::Rsqrt: return 1 / sqrt(a);
    case StepKind::Exp: return exp(a);
    case StepKind::Log: return log(a);
    case StepKind::Tanh: return tanh(a);
    case StepKind::Sigmoid: return 1 / (1 + exp(-a));
    case StepKind::Silu: return a / (1 + exp(-a));
    case StepKind::Erf: return erf(a);
    case StepKind::Gelu: return a * 0.5F * (1 + erf(a * 0.70710678F));
    case StepKind::GeluTanh:
      return a * 0.5F * (1 + tanh(0.79788456F * mul_add(a * a * a, splat(0.044715F), a)));
    case StepKind::Sin: return shifted_sine(a, 0);
    case StepKind::Cos: return shifted_sine(a, 1);
    case StepKind::RoundToBFloat16: {
      const Ints magnitude = bits(a != a ? Floats{} : abs(a));
      const Ints nearest = (magnitude + 0x7FFF + ((magnitude >> 16) & 1)) & ~0xFFFF;
      return a != a ? splat(__builtin_nanf("")) : from_bits(nearest | (bits(a) & INT32_MIN));
    }
    case StepKind::Max: return maximum(a, b);
    case StepKind::Min: return minimum(a, b);
    case StepKind::Equal: return truth(a == b);
    case StepKind::NotEqual: return truth(a != b);
    case StepKind::Less: return truth(a < b);
    case StepKind::LessEqual: return truth(a <= b);
    case StepKind::Clamp: return minimum(maximum(a, b), c);
    default: return arithmetic<Kind>(a, b, c);
  }
}

// One row of an operand; an operand that the step lacks reads nothing.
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

template <StepKind Kind, int Arity, unsigned Splats>
struct Pointwise {
  static void run(const Tile* tiles, StepOperands operands, int64_t rows, int64_t columns) {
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

StepKernel pointwise_step(StepKind kind, unsigned splats) {
  switch (kind) {
#define FIRESTEEL_CASE(name, arity) \
  case StepKind::name: return with_splats<Pointwise, StepKind::name, arity>(splats);
    FIRESTEEL_POINTWISE_STEPS(FIRESTEEL_CASE)
#undef FIRESTEEL_CASE
    default: return nullptr;
  }
}

}  // namespace firesteel::kernels::FIRESTEEL_ISA
