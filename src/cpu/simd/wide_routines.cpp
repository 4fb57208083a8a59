// The routines in float64. The compiler vectorises the arithmetic; SLEEF does the rest.
#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/pointwise.h"
#include "cpu/simd/wide_vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

double* row_of(Tile tile, int64_t row) {
  return reinterpret_cast<double*>(tile.data) + row * tile.row_stride;
}

FIRESTEEL_INLINE double larger(double a, double b) { return b != b || b > a ? b : a; }
FIRESTEEL_INLINE double lesser(double a, double b) { return b != b || b < a ? b : a; }

template <Routine Kind>
FIRESTEEL_INLINE double apply(double a, double b, double c) {
  if constexpr (Kind == Routine::Neg) {
    return -a;
  } else if constexpr (Kind == Routine::Abs) {
    return __builtin_fabs(a);
  } else if constexpr (Kind == Routine::Relu) {
    return 0 > a ? 0 : a;
  } else if constexpr (Kind == Routine::Sqrt) {
    return __builtin_sqrt(a);
  } else if constexpr (Kind == Routine::Rsqrt) {
    return 1 / __builtin_sqrt(a);
  } else if constexpr (Kind == Routine::RoundToBFloat16) {
    return round_to_bfloat16(splat(static_cast<float>(a)))[0];
  } else if constexpr (Kind == Routine::RoundToFloat16) {
    return round_to_float16(splat(static_cast<float>(a)))[0];
  } else if constexpr (Kind == Routine::Max) {
    return larger(a, b);
  } else if constexpr (Kind == Routine::Min) {
    return lesser(a, b);
  } else if constexpr (Kind == Routine::Equal) {
    return a == b ? 1 : 0;
  } else if constexpr (Kind == Routine::NotEqual) {
    return a != b ? 1 : 0;
  } else if constexpr (Kind == Routine::Less) {
    return a < b ? 1 : 0;
  } else if constexpr (Kind == Routine::LessEqual) {
    return a <= b ? 1 : 0;
  } else if constexpr (Kind == Routine::Clamp) {
    return lesser(larger(a, b), c);
  } else {
    return arithmetic<Kind>(a, b, c);
  }
}

template <Routine Kind, int Arity, unsigned Splats>
struct Pointwise {
  static void run(const Tile* tiles, TileOperands operands, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const double* in[3];
      for (int i = 0; i < 3; ++i) in[i] = row_of(tiles[operands.in[i < Arity ? i : 0]], row);
      const double first[3] = {*in[0], *in[1], *in[2]};
      double* out = row_of(tiles[operands.out], row);
      const auto at = [&](int i, int64_t column) {
        return (Splats >> i & 1) != 0 || i >= Arity ? first[i] : in[i][column];
      };
      // A result is either apart from an operand or in exactly its place.
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) out[i] = apply<Kind>(at(0, i), at(1, i), at(2, i));
    }
  }
};

constexpr bool is_curve(Routine kind) {
  using enum Routine;
  return kind == Exp || kind == Log || kind == Tanh || kind == Sigmoid || kind == Silu ||
         kind == Erf || kind == Gelu || kind == GeluTanh || kind == Sin || kind == Cos;
}

template <Routine Kind>
FIRESTEEL_INLINE Wide curve(Wide a) {
  if constexpr (Kind == Routine::Exp) {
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
    return a * 0.5 * (1 + erf(a * 0.70710678118654752));
  } else if constexpr (Kind == Routine::GeluTanh) {
    return a * 0.5 * (1 + tanh(0.79788456080286536 * (a + 0.044715 * a * a * a)));
  } else if constexpr (Kind == Routine::Sin) {
    return sin(a);
  } else {
    static_assert(Kind == Routine::Cos);
    return cos(a);
  }
}

template <Routine Kind, int Arity, unsigned Splats>
  requires(is_curve(Kind))
struct Pointwise<Kind, Arity, Splats> {
  static void run(const Tile* tiles, TileOperands operands, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const double* in = row_of(tiles[operands.in[0]], row);
      double* out = row_of(tiles[operands.out], row);
      const Wide first = wide_splat(*in);
      for (int64_t i = 0; i < columns; i += kWideLanes) {
        const int64_t count = smaller(columns - i, kWideLanes);
        store_wide(out + i, count, curve<Kind>(Splats != 0 ? first : load_wide(in + i, count)));
      }
    }
  }
};

template <typename Term>
FIRESTEEL_INLINE double total(const double* in, int64_t count, Term term) {
  constexpr int64_t kChains = int64_t{4} * kWideLanes;
  double sum = 0;
  int64_t i = 0;
  if (count >= kChains) {
    double chains[kChains] = {};
    for (; i + kChains <= count; i += kChains) {
#pragma omp simd
      for (int64_t j = 0; j < kChains; ++j) chains[j] += term(in[i + j]);
    }
    for (const double chain : chains) sum += chain;
  }
  for (; i < count; ++i) sum += term(in[i]);
  return sum;
}

double peak(const double* in, int64_t count) {
  double top = in[0];
  int64_t i = 0;
  if (count >= int64_t{2} * kWideLanes) {
    Wide tops[2] = {load_wide(in), load_wide(in)}, faults = {};
    for (; i + int64_t{2} * kWideLanes <= count;) {
      for (Wide& each : tops) {
        const Wide x = load_wide(in + i);
        each = x > each ? x : each;
        faults = x != x ? x : faults;
        i += kWideLanes;
      }
    }
    for (int lane = 0; lane < kWideLanes; ++lane) {
      top = larger(larger(top, tops[0][lane]), tops[1][lane]);
      if (__builtin_isnan(faults[lane])) return faults[lane];
    }
  }
  for (; i < count; ++i) top = larger(top, in[i]);
  return top;
}

constexpr auto kSame = [](double x) { return x; };

// Exact for a constant row, as in float32.
double mean_of(const double* in, int64_t count) {
  const auto size = static_cast<double>(count);
  const double first = *in, mean = total(in, count, kSame) / size;
  if (!(__builtin_fabs(mean - first) < 0x1p-32 * __builtin_fabs(first))) return mean;
  return first + total(in, count, [&](double x) { return x - first; }) / size;
}

template <Routine Kind>
void along_row(const double* in, double* out, int64_t count, double epsilon) {
  if constexpr (Kind == Routine::RowSum) {
    *out = total(in, count, kSame);
  } else if constexpr (Kind == Routine::RowMean) {
    *out = mean_of(in, count);
  } else if constexpr (Kind == Routine::Standardize) {
    const auto size = static_cast<double>(count);
    const double mean = mean_of(in, count);
    const double variance =
        total(in, count, [&](double x) { return (x - mean) * (x - mean); }) / size;
    const double scale = 1 / __builtin_sqrt(variance + epsilon);
    for (int64_t i = 0; i < count; ++i) out[i] = (in[i] - mean) * scale;
  } else {
    const double top = peak(in, count);
    if constexpr (Kind == Routine::RowMax) {
      *out = top;
    } else if (Kind == Routine::SafeSoftmax && top == -__builtin_inf()) {
      for (int64_t i = 0; i < count; ++i) out[i] = 0;
    } else {
      static_assert(Kind == Routine::Softmax || Kind == Routine::SafeSoftmax ||
                    Kind == Routine::LogSoftmax);
      Wide sums = {};
      for (int64_t i = 0; i < count; i += kWideLanes) {
        const int64_t lanes = smaller(count - i, kWideLanes);
        const Wide powers = exp(load_wide(in + i, lanes) - top);
        if (lanes == kWideLanes) {
          sums += powers;
        } else {
          for (int64_t lane = 0; lane < lanes; ++lane) sums[0] += powers[lane];
        }
        if (Kind != Routine::LogSoftmax) store_wide(out + i, lanes, powers);
      }
      double sum = 0;
      for (int lane = 0; lane < kWideLanes; ++lane) sum += sums[lane];
      const double shift = __builtin_log(sum), share = 1 / sum;
      for (int64_t i = 0; i < count; ++i)
        out[i] = Kind == Routine::LogSoftmax ? in[i] - top - shift : out[i] * share;
    }
  }
}

template <Routine Kind, int Arity>
void run_rows(const Tile* tiles, TileOperands operands, int64_t rows, int64_t columns) {
  const double parameter = Arity > 1 ? *row_of(tiles[operands.in[1]], 0) : 0;
  for (int64_t row = 0; row < rows; ++row)
    along_row<Kind>(row_of(tiles[operands.in[0]], row), row_of(tiles[operands.out], row), columns,
                    parameter);
}

}  // namespace

TileFunction wide_routine(Routine kind, unsigned splats) {
  switch (kind) {
#define FIRESTEEL_POINTWISE(name, arity, typing) \
  case Routine::name: return with_splats<Pointwise, Routine::name, arity>(splats);
#define FIRESTEEL_ROW(name, arity, typing) \
  case Routine::name: return run_rows<Routine::name, arity>;
    FIRESTEEL_POINTWISE_ROUTINES(FIRESTEEL_POINTWISE)
    FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_ROW)
#undef FIRESTEEL_POINTWISE
#undef FIRESTEEL_ROW
  }
  return nullptr;
}

void wide_accumulate(Strided totals, Tile tile, int64_t rows, int64_t columns) {
  auto* to = static_cast<double*>(totals.data);
  for (int64_t row = 0; row < rows; ++row, to += totals.row_stride) {
    const double* from = row_of(tile, row);
    if (totals.column_stride == 0) {
      *to += total(from, columns, kSame);
    } else if (totals.column_stride == 1) {
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) to[i] += from[i];
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * totals.column_stride] += from[i];
    }
  }
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
