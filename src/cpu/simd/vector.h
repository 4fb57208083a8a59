// One SIMD register of floats, for the instruction set that the including file is built for.
//
// Files that include this are built once per instruction set, in the namespace FIRESTEEL_ISA. They
// must call no inline function of the standard library: the linker keeps one copy of each, and it
// might be the copy with instructions that the processor lacks.
#pragma once

#include <cstdint>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__) && !defined(FIRESTEEL_PORTABLE)
#define FIRESTEEL_NEON
#include <arm_neon.h>
#endif

#define FIRESTEEL_INLINE [[gnu::always_inline]] inline

namespace firesteel::simd::FIRESTEEL_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8, kRegisters = 16;
#elif defined(FIRESTEEL_NEON)
inline constexpr int kLanes = 4, kRegisters = 32;
#else
inline constexpr int kLanes = 4, kRegisters = 16;
#endif

// A product keeps so many registers of each row of its result.
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int64_t kPanelWidth = int64_t{kPanelVectors} * kLanes;

using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Doubles = double __attribute__((vector_size(kLanes * 8)));
using Lanes = std::make_integer_sequence<int, kLanes>;

inline constexpr float kInfinity = __builtin_inff();

FIRESTEEL_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
FIRESTEEL_INLINE Floats splat(float x) { return x - Floats{}; }
FIRESTEEL_INLINE Ints bits(Floats x) { return __builtin_bit_cast(Ints, x); }
FIRESTEEL_INLINE Floats from_bits(Ints x) { return __builtin_bit_cast(Floats, x); }
FIRESTEEL_INLINE Floats abs(Floats x) { return from_bits(bits(x) & INT32_MAX); }

template <int... I>
FIRESTEEL_INLINE Ints lanes_below(int64_t count, std::integer_sequence<int, I...> /*lanes*/) {
  return Ints{I...} < static_cast<int32_t>(count);
}

FIRESTEEL_INLINE Floats load(const float* from) {
  Floats x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

FIRESTEEL_INLINE void store(float* to, Floats x) { __builtin_memcpy(to, &x, sizeof x); }

// Touches only the first `count` floats, from 0 to kLanes. The other lanes hold `rest`.
FIRESTEEL_INLINE Floats load_first(const float* from, int64_t count, float rest = 0) {
#if defined(__AVX512F__)
  return _mm512_mask_loadu_ps(splat(rest), static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  const Ints mask = lanes_below(count, Lanes{});
  return mask ? Floats(_mm256_maskload_ps(from, __builtin_bit_cast(__m256i, mask))) : splat(rest);
#else
  Floats x = splat(rest);
  for (int64_t i = 0; i < count; ++i) x[i] = from[i];
  return x;
#endif
}

FIRESTEEL_INLINE void store_first(float* to, int64_t count, Floats x) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), x);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, __builtin_bit_cast(__m256i, lanes_below(count, Lanes{})), x);
#else
  for (int64_t i = 0; i < count; ++i) to[i] = x[i];
#endif
}

// As the two above, where `count` is mostly all lanes.
FIRESTEEL_INLINE Floats load_some(const float* from, int64_t count) {
  return count == kLanes ? load(from) : load_first(from, count);
}

FIRESTEEL_INLINE void store_some(float* to, int64_t count, Floats x) {
  return count == kLanes ? store(to, x) : store_first(to, count, x);
}

FIRESTEEL_INLINE Floats mul_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(FIRESTEEL_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

FIRESTEEL_INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(FIRESTEEL_NEON)
  return vsqrtq_f32(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// x, held to a bound. A NaN in x stays; a NaN bound is ignored.
FIRESTEEL_INLINE Floats at_least(Floats x, Floats bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xFFFF, bound, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(bound, x);
#else
  return bound > x ? bound : x;
#endif
}

FIRESTEEL_INLINE Floats at_most(Floats x, Floats bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xFFFF, bound, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(bound, x);
#else
  return bound < x ? bound : x;
#endif
}

// NaN if either operand is.
FIRESTEEL_INLINE Floats maximum(Floats a, Floats b) { return b != b ? b : at_least(a, b); }
FIRESTEEL_INLINE Floats minimum(Floats a, Floats b) { return b != b ? b : at_most(a, b); }

template <int Distance, int... I>
FIRESTEEL_INLINE Floats exchange(Floats x, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (I ^ Distance)...);
}

// Leaves the combination of all lanes in every lane.
template <int Distance = kLanes / 2, typename Combine>
FIRESTEEL_INLINE Floats across_lanes(Floats x, Combine combine) {
  x = combine(x, exchange<Distance>(x, Lanes{}));
  if constexpr (Distance > 1) x = across_lanes<Distance / 2>(x, combine);
  return x;
}

// The halves of a butterfly: `a` and `b` trade their blocks of `Block` lanes across the diagonal.
template <int Block, int... I>
FIRESTEEL_INLINE Floats even_blocks(Floats a, Floats b,
                                    std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, ((I & Block) != 0 ? kLanes + I - Block : I)...);
}

template <int Block, int... I>
FIRESTEEL_INLINE Floats odd_blocks(Floats a, Floats b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, ((I & Block) != 0 ? kLanes + I : I + Block)...);
}

template <int Block = kLanes / 2>
FIRESTEEL_INLINE void transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if ((i & Block) != 0) continue;
    const Floats a = rows[i], b = rows[i + Block];
    rows[i] = even_blocks<Block>(a, b, Lanes{});
    rows[i + Block] = odd_blocks<Block>(a, b, Lanes{});
  }
  if constexpr (Block > 1) transpose<Block / 2>(rows);
}

// Lane i of the result is the sum of all lanes of rows[i]. Overwrites `rows`.
template <int Block = kLanes / 2>
FIRESTEEL_INLINE Floats sum_each(Floats* rows) {
#pragma GCC unroll 16
  for (int i = 0; i < Block; ++i) {
    const Floats a = rows[i], b = rows[i + Block];
    rows[i] = even_blocks<Block>(a, b, Lanes{}) + odd_blocks<Block>(a, b, Lanes{});
  }
  if constexpr (Block > 1) return sum_each<Block / 2>(rows);
  return rows[0];
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
