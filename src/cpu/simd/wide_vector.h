// One SIMD register of doubles. Its functions are SLEEF's, as eager's are.
#pragma once

#include "cpu/simd/vector.h"

#define FIRESTEEL_WIDE_FUNCTIONS(X) X(exp) X(log) X(tanh) X(erf) X(sin) X(cos)

#if defined(__AVX512F__)
#define FIRESTEEL_SLEEF(name) Sleef_##name##d8_u10avx512f
#elif defined(__AVX2__)
#define FIRESTEEL_SLEEF(name) Sleef_##name##d4_u10avx2
#endif

namespace firesteel::simd::FIRESTEEL_ISA {

inline constexpr int kWideLanes = kLanes / 2;
using Wide = double __attribute__((vector_size(kWideLanes * 8)));

#ifdef FIRESTEEL_SLEEF
inline constexpr bool kHasWideFunctions = true;
#define FIRESTEEL_DEFINE(name)                 \
  extern "C" Wide FIRESTEEL_SLEEF(name)(Wide); \
  FIRESTEEL_INLINE Wide name(Wide x) { return FIRESTEEL_SLEEF(name)(x); }
#else
inline constexpr bool kHasWideFunctions = false;
#define FIRESTEEL_DEFINE(name)                                          \
  FIRESTEEL_INLINE Wide name(Wide x) {                                  \
    for (int i = 0; i < kWideLanes; ++i) x[i] = __builtin_##name(x[i]); \
    return x;                                                           \
  }
#endif
FIRESTEEL_WIDE_FUNCTIONS(FIRESTEEL_DEFINE)
#undef FIRESTEEL_DEFINE

FIRESTEEL_INLINE Wide wide_splat(double x) { return x - Wide{}; }

// `count` is at most kWideLanes. The other lanes hold zeros.
FIRESTEEL_INLINE Wide load_wide(const double* from, int64_t count = kWideLanes) {
  Wide x = {};
  if (count == kWideLanes) {
    __builtin_memcpy(&x, from, sizeof x);
  } else {
    for (int64_t i = 0; i < count; ++i) x[i] = from[i];
  }
  return x;
}

FIRESTEEL_INLINE void store_wide(double* to, int64_t count, Wide x) {
  if (count == kWideLanes) {
    __builtin_memcpy(to, &x, sizeof x);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = x[i];
  }
}

FIRESTEEL_INLINE Wide mul_add(Wide a, Wide b, Wide c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_pd(a, b, c);
#else
  return a * b + c;
#endif
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
