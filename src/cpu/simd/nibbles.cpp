// Weights of four bits, widened in registers.
#include "cpu/simd/families.h"
#include "cpu/simd/halves.h"
#include "cpu/tuning.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

struct Both {
  Floats low, high;
};

FIRESTEEL_INLINE Both load_nibbles(const uint8_t* from) {
#if defined(__AVX512F__)
  const auto wide = __builtin_bit_cast(
      Ints,
      _mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
  const auto wide = __builtin_bit_cast(
      Ints, _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  Ints wide;
  for (int i = 0; i < kLanes; ++i) wide[i] = from[i];
#endif
  return {__builtin_convertvector(wide & 15, Floats), __builtin_convertvector(wide >> 4, Floats)};
}

struct Grid {
  Floats scale, zero;
};

template <typename Scale, int... I>
FIRESTEEL_INLINE Grid load_grid(const Scale* pairs, std::integer_sequence<int, I...> /*lanes*/) {
  const Floats a = load(pairs), b = load(pairs + kLanes);
  return {__builtin_shufflevector(a, b, (2 * I)...), __builtin_shufflevector(a, b, (2 * I + 1)...)};
}

template <typename Visit>
FIRESTEEL_INLINE void with_scales(const Nibbles& n, Visit visit) {
  if (n.scale_type == Element::BFloat16) return visit(static_cast<const BFloat16*>(n.scales));
  if (n.scale_type == Element::Float16) return visit(static_cast<const Float16*>(n.scales));
  visit(static_cast<const float*>(n.scales));
}

template <int Half, typename Scale>
void dot_columns(const Nibbles n, const Scale* scales, const float* left, const float* sums,
                 float* out) {
  // At least eight chains, over so many values of k.
  constexpr int kVectors = Half / kLanes, kTurns = kVectors < 4 ? 4 / kVectors : 1;
  for (int64_t j = 0; j < 2 * Half; j += kLanes) store(out + j, Floats{});
  const uint8_t* bytes = n.bytes;
  for (int64_t start = 0; start < n.depth; start += n.group, scales += n.scales_stride, ++sums) {
    for (int64_t j = 0; j < 4 * Half; j += cpu::kCacheLineFloats)
      __builtin_prefetch(scales + 2 * n.scales_stride + j);
    Both totals[kTurns][kVectors] = {};
    for (int64_t k = start; k < start + n.group; k += kTurns) {
      __builtin_prefetch(bytes + 3 * cpu::kBytesAhead);
#pragma GCC unroll 4
      for (int turn = 0; turn < kTurns; ++turn, bytes += Half) {
        const Floats x = splat(left[k + turn]);
#pragma GCC unroll 8
        for (int64_t v = 0; v < kVectors; ++v) {
          const Both bits = load_nibbles(bytes + v * kLanes);
          totals[turn][v] = {mul_add(x, bits.low, totals[turn][v].low),
                             mul_add(x, bits.high, totals[turn][v].high)};
        }
      }
    }
    const Floats sum = splat(*sums);
#pragma GCC unroll 16
    for (int64_t v = 0; v < 2 * kVectors; ++v) {
      Floats total = sum * -8;
#pragma GCC unroll 4
      for (int turn = 0; turn < kTurns; ++turn)
        total += v < kVectors ? totals[turn][v % kVectors].low : totals[turn][v % kVectors].high;
      const Grid grid = load_grid(scales + 2 * v * kLanes, Lanes{});
      store(out + v * kLanes,
            mul_add(total, grid.scale, mul_add(sum, grid.zero, load(out + v * kLanes))));
    }
  }
}

}  // namespace

void dot_nibbles(const Nibbles& right, const float* left, const float* sums, float* out) {
  with_scales(right, [&](const auto* scales) {
    return right.half == 16 ? dot_columns<16>(right, scales, left, sums, out)
                            : dot_columns<32>(right, scales, left, sums, out);
  });
}

void widen_nibbles(const Nibbles& from, float* to) {
  const Nibbles n = from;
  with_scales(n, [&](const auto* scales) {
    for (int64_t start = 0; start < n.depth; start += n.group, scales += n.scales_stride) {
      for (int64_t j = 0; j < n.half; j += kLanes) {
        const Grid low = load_grid(scales + 2 * j, Lanes{}),
                   high = load_grid(scales + 2 * (n.half + j), Lanes{});
        for (int64_t k = start; k < start + n.group; ++k) {
          const Both bits = load_nibbles(n.bytes + k * n.half + j);
          store(to + 2 * k * n.half + j, mul_add(bits.low - 8, low.scale, low.zero));
          store(to + (2 * k + 1) * n.half + j, mul_add(bits.high - 8, high.scale, high.zero));
        }
      }
    }
  });
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
