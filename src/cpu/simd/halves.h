// bfloat16, float16 and int8 in memory, as floats in registers.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {

enum class BFloat16 : uint16_t {};
enum class Float16 : uint16_t {};

using Shorts = uint16_t __attribute__((vector_size(kLanes * 2)));
using Unsigned = uint32_t __attribute__((vector_size(kLanes * 4)));

FIRESTEEL_INLINE Shorts load_shorts(const void* from) {
  Shorts raw;
  __builtin_memcpy(&raw, from, sizeof raw);
  return raw;
}

FIRESTEEL_INLINE Unsigned extended(Shorts raw) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(Unsigned,
                            _mm512_maskz_cvtepu16_epi32(0xFFFF, __builtin_bit_cast(__m256i, raw)));
#elif defined(__AVX2__)
  return __builtin_bit_cast(Unsigned, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, raw)));
#else
  return __builtin_convertvector(raw, Unsigned);
#endif
}

FIRESTEEL_INLINE Floats as_floats(Unsigned x) { return __builtin_bit_cast(Floats, x); }
FIRESTEEL_INLINE Unsigned as_unsigned(Floats x) { return __builtin_bit_cast(Unsigned, x); }

inline constexpr uint32_t kSignBit = 0x8000'0000, kExponentBits = 0x7F80'0000;
// Between the exponents of float32 and float16.
inline constexpr uint32_t kRebias = 112U << 23U;

// A float16 whose exponent is all ones, with every bit kept.
FIRESTEEL_INLINE Floats beyond_finite(Unsigned raw) {
  return as_floats(raw << 16 >> 31 << 31 | kExponentBits | (raw & 0x3FF) << 13);
}

FIRESTEEL_INLINE Floats from_float16(Shorts raw) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, __builtin_bit_cast(__m256i, raw));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, raw));
#else
  const Unsigned wide = extended(raw), magnitude = wide & 0x7FFF;
  const Floats tiny =
      __builtin_convertvector(__builtin_bit_cast(Ints, magnitude), Floats) * 0x1p-24F;
  const Unsigned finite = magnitude < 0x400 ? as_unsigned(tiny) : (magnitude << 13) + kRebias;
  return magnitude >= 0x7C00 ? beyond_finite(wide) : as_floats(finite | (wide << 16 & kSignBit));
#endif
}

// Rounds to the nearest, and to even at a tie.
FIRESTEEL_INLINE Shorts to_float16(Floats x) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(Shorts, _mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return __builtin_bit_cast(Shorts, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  const Floats size = abs(x);
  const Unsigned magnitude = as_unsigned(size);
  // The last place of a half is that of float16's denormals.
  const Unsigned tiny = as_unsigned(size + 0.5F) - as_unsigned(splat(0.5F));
  const Unsigned normal = (magnitude - kRebias + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  Unsigned raw = size < 0x1p-14F ? tiny : normal;
  raw = size >= 65520.F ? Unsigned{} + 0x7C00 : raw;
  raw = x != x ? Unsigned{} + 0x7E00 : raw;
  return __builtin_convertvector(raw | (as_unsigned(x) >> 16 & 0x8000), Shorts);
#endif
}

FIRESTEEL_INLINE Floats round_to_float16(Floats x) { return from_float16(to_float16(x)); }

FIRESTEEL_INLINE Floats round_to_bfloat16(Floats x) {
  const Unsigned raw = as_unsigned(x);
  return x != x ? splat(__builtin_nanf(""))
                : as_floats((raw + 0x7FFF + (raw >> 16 & 1)) >> 16 << 16);
}

FIRESTEEL_INLINE Floats load(const BFloat16* from) {
  return as_floats(extended(load_shorts(from)) << 16);
}
FIRESTEEL_INLINE Floats load(const Float16* from) { return from_float16(load_shorts(from)); }

FIRESTEEL_INLINE Floats load(const int8_t* from) {
#if defined(__AVX512F__)
  const auto wide = __builtin_bit_cast(
      Ints,
      _mm512_maskz_cvtepi8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
  const auto wide = __builtin_bit_cast(
      Ints, _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  Ints wide;
  for (int i = 0; i < kLanes; ++i) wide[i] = int{from[i]};
#endif
  return __builtin_convertvector(wide, Floats);
}

// As vector.h has them for floats.
template <typename Half>
FIRESTEEL_INLINE Floats load_first(const Half* from, int64_t count) {
  Half lanes[kLanes] = {};
  __builtin_memcpy(lanes, from, count * sizeof(Half));
  return load(lanes);
}

template <typename Half>
FIRESTEEL_INLINE Floats load_some(const Half* from, int64_t count) {
  return count == kLanes ? load(from) : load_first(from, count);
}

// Calls `visit` with the right operand as a pointer to its own type.
template <typename Visit>
FIRESTEEL_INLINE void with_right(const Product& p, Visit visit) {
  if (p.right_type == Element::BFloat16) return visit(static_cast<const BFloat16*>(p.right));
  if (p.right_type == Element::Float16) return visit(static_cast<const Float16*>(p.right));
  if (p.right_type == Element::Int8) return visit(static_cast<const int8_t*>(p.right));
  visit(static_cast<const float*>(p.right));
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
