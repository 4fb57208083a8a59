// Routines that look at a whole row. Their first operand is never a splat, and may be their result.
#include "cpu/simd/families.h"
#include "cpu/simd/vector_math.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

constexpr auto kAdd = [](Floats a, Floats b) { return a + b; };
constexpr auto kMaximum = [](Floats a, Floats b) { return maximum(a, b); };
constexpr auto kSame = [](Floats x) { return x; };

// Combines `term` of each element, in four chains to hide the latency.
template <typename Term, typename Combine>
FIRESTEEL_INLINE Floats reduce(const float* in, int64_t count, float neutral, Term term,
                               Combine combine) {
  constexpr int64_t kChains = 4;
  Floats total[kChains] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kChains; ++j) {
      total[j] = combine(total[j], term(load(in + i + j * kLanes)));
    }
  }
  for (; i < count; i += kLanes) {
    const int64_t rest = smaller(count - i, kLanes);
    const Floats x = term(load_some(in + i, rest));
    total[0] = combine(total[0], lanes_below(rest, Lanes{}) ? x : splat(neutral));
  }
  return across_lanes(combine(combine(total[0], total[1]), combine(total[2], total[3])), combine);
}

template <typename Function>
FIRESTEEL_INLINE void map(const float* in, float* out, int64_t count, float rest,
                          Function function) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, function(load(in + i)));
  if (i < count) store_first(out + i, count - i, function(load_first(in + i, count - i, rest)));
}

// Skips NaN, which reaches a softmax through its sum anyway.
FIRESTEEL_INLINE Floats peak(const float* in, int64_t count) {
  return reduce(in, count, -kInfinity, kSame, [](Floats a, Floats b) { return at_least(a, b); });
}

// Exact for a constant row, where a norm would magnify the sum's rounding by 1 / sqrt(epsilon).
FIRESTEEL_INLINE Floats mean_of(const float* in, int64_t count) {
  const auto size = static_cast<float>(count);
  const Floats mean = reduce(in, count, 0, kSame, kAdd) / size;
  if (!(__builtin_fabsf(mean[0] - *in) < 0x1p-12F * __builtin_fabsf(*in))) return mean;
  return *in + reduce(in, count, 0, [&](Floats x) { return x - *in; }, kAdd) / size;
}

template <Routine Kind>
FIRESTEEL_INLINE void apply(const float* in, float* out, int64_t count, float epsilon) {
  if constexpr (Kind == Routine::RowSum) {
    *out = reduce(in, count, 0, kSame, kAdd)[0];
  } else if constexpr (Kind == Routine::RowMean) {
    *out = mean_of(in, count)[0];
  } else if constexpr (Kind == Routine::RowMax) {
    *out = reduce(in, count, -kInfinity, kSame, kMaximum)[0];
  } else if constexpr (Kind == Routine::Softmax || Kind == Routine::SafeSoftmax) {
    const Floats top = peak(in, count);
    if (Kind == Routine::SafeSoftmax && top[0] == -kInfinity &&
        reduce(in, count, -kInfinity, kSame, kMaximum)[0] == -kInfinity) {
      return map(in, out, count, 0, [](Floats /*x*/) { return Floats{}; });
    }
    Floats total{};
    map(in, out, count, -kInfinity, [&](Floats x) {
      const Floats weight = exp(x - top);
      total += weight;
      return weight;
    });
    const Floats scale = 1 / across_lanes(total, kAdd);
    map(out, out, count, 0, [&](Floats x) { return x * scale; });
  } else {
    static_assert(Kind == Routine::Standardize);
    const auto size = static_cast<float>(count);
    const Floats mean = mean_of(in, count);
    const auto square = [&](Floats x) { return (x - mean) * (x - mean); };
    const Floats scale = 1 / sqrt(reduce(in, count, 0, square, kAdd) / size + epsilon);
    map(in, out, count, 0, [&](Floats x) { return (x - mean) * scale; });
  }
}

// One logarithm serves a register of rows, unless so many would not stay in the cache.
void log_softmax(Tile in, Tile out, int64_t rows, int64_t columns) {
  const int64_t height = columns <= 256 ? kLanes : 1;
  for (int64_t first = 0; first < rows; first += height) {
    const int64_t count = smaller(height, rows - first);
    float tops[kLanes] = {}, sums[kLanes] = {};
    for (int64_t i = 0; i < count; ++i) {
      const float* row = in.data + (first + i) * in.row_stride;
      const Floats top = peak(row, columns);
      tops[i] = top[0];
      sums[i] = reduce(row, columns, 0, [&](Floats x) { return exp(x - top); }, kAdd)[0];
    }
    store(sums, log(load(sums)));
    for (int64_t i = 0; i < count; ++i) {
      map(in.data + (first + i) * in.row_stride, out.data + (first + i) * out.row_stride, columns,
          0, [&](Floats x) { return x - tops[i] - sums[i]; });
    }
  }
}

template <Routine Kind, int Arity>
void run(const Tile* tiles, TileOperands operands, int64_t rows, int64_t columns) {
  const Tile in = tiles[operands.in[0]], out = tiles[operands.out];
  const float parameter = Arity > 1 ? *tiles[operands.in[1]].data : 0;
  if constexpr (Kind == Routine::LogSoftmax) {
    log_softmax(in, out, rows, columns);
  } else {
    for (int64_t row = 0; row < rows; ++row)
      apply<Kind>(in.data + row * in.row_stride, out.data + row * out.row_stride, columns,
                  parameter);
  }
}

}  // namespace

void accumulate(Strided totals, Tile tile, int64_t rows, int64_t columns) {
  auto* to = static_cast<double*>(totals.data);
  if (totals.column_stride == 1 && totals.row_stride == 0) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int64_t count = smaller(columns - i, kLanes);
      Floats sum{};
      for (int64_t row = 0; row < rows; ++row)
        sum += load_some(tile.data + row * tile.row_stride + i, count);
      if (count == kLanes) {
#pragma omp simd
        for (int64_t lane = 0; lane < kLanes; ++lane) to[i + lane] += sum[lane];
      } else {
        for (int64_t lane = 0; lane < count; ++lane) to[i + lane] += sum[lane];
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row, to += totals.row_stride) {
    const float* from = tile.data + row * tile.row_stride;
    if (totals.column_stride == 0) {
      *to += reduce(from, columns, 0, kSame, kAdd)[0];
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * totals.column_stride] += from[i];
    }
  }
}

TileFunction row_routine(Routine kind) {
  switch (kind) {
#define FIRESTEEL_CASE(name, arity, typing) \
  case Routine::name: return run<Routine::name, arity>;
    FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_CASE)
#undef FIRESTEEL_CASE
#define FIRESTEEL_CASE(name, ...) case Routine::name:
    FIRESTEEL_POINTWISE_ROUTINES(FIRESTEEL_CASE)
#undef FIRESTEEL_CASE
    break;
  }
  return nullptr;
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
