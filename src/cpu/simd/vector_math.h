// Elementary functions on a register of floats. tests/cpp/simd_test.cpp states their errors.
#pragma once

#include "cpu/simd/vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {

// Coefficients go from the constant term upwards.
template <typename... Rest>
FIRESTEEL_INLINE Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return mul_add(polynomial(x, rest...), x, splat(constant));
  }
}

FIRESTEEL_INLINE Floats with_sign_of(Floats x, Floats magnitude) {
  return from_bits(bits(magnitude) | (bits(x) & INT32_MIN));
}

FIRESTEEL_INLINE Floats exp(Floats x) {
  // Lanes that underflow are computed as exp(0): denormal arithmetic is slow, and masks cause it.
  const Ints vanishes = x < -103.98F;
  x = at_most(vanishes ? Floats{} : x, splat(89));
  constexpr float kRounder = 0x1.8p23F;
  const Floats shifted = mul_add(x, splat(1.44269504F), splat(kRounder));
  const Floats n = shifted - kRounder;
  Floats r = mul_add(n, splat(-0.693359375F), x);
  r = mul_add(n, splat(2.12194440e-4F), r);
  Floats y = polynomial(r, 1.F, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
#if defined(__AVX512F__)
  return _mm512_maskz_scalef_ps(0xFFFF, vanishes ? Floats{} : y, n);
#else
  // In two factors, because 2^n itself may lie outside float32.
  const Ints exponent = bits(shifted) - bits(splat(kRounder));
  const Ints half = exponent >> 1;
  y = y * from_bits((half + 127) << 23) * from_bits((exponent - half + 127) << 23);
  return vanishes ? Floats{} : y;
#endif
}

FIRESTEEL_INLINE Floats log(Floats x) {
  const Ints denormal = x < 0x1p-126F;
  const Ints raw = bits(denormal ? x * 0x1p23F : x) & INT32_MAX;
  // Splits x into 2^e * m with m between sqrt(1/2) and sqrt(2).
  const Ints exponent = (raw - 0x3F3504F3) >> 23;
  const Floats f = from_bits(raw - exponent * (1 << 23)) - 1;
  const Floats e = __builtin_convertvector(exponent + (denormal & -23), Floats);
  const Floats s = f / (f + 2), z = s * s;
  const Floats tail = z * polynomial(z, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  Floats y = mul_add(s, tail - f, mul_add(e, splat(-2.12194440e-4F), f));
  y = mul_add(e, splat(0.693359375F), y);
  y = x < kInfinity ? y : x;
  y = x == 0 ? splat(-kInfinity) : y;
  return x < 0 ? splat(__builtin_nanf("")) : y;
}

// The rational functions of tanh and erf come from scripts/fit_rationals.py. Programs subtract both
// from 1, so neither may reach it early.
//
// With tanh(x / 2) = a / b, tanh(x) is 2ab / (a^2 + b^2), and its distance from 1 is (b - a)^2 over
// the same. Taking that from 1 gets the last bit of the tail right.
FIRESTEEL_INLINE Floats tanh(Floats x) {
  const Floats m = at_most(abs(x), splat(9.4F)), z = m * m;
  const Floats twice_a =
      m * polynomial(z, 1.F, 3.144400082e-02F, 1.586646474e-04F, 8.393316650e-08F);
  const Floats b = polynomial(z, 1.F, 1.147772441e-01F, 1.390140874e-03F, 2.698386154e-06F);
  const Floats product = twice_a * b, gap = mul_add(twice_a, splat(-0.5F), b), square = gap * gap;
  // The smaller of the two shares is the more exact.
  const Floats share = at_most(product, square) / (product + square);
  return with_sign_of(x, square < product ? 1 - share : share);
}

FIRESTEEL_INLINE Floats erf(Floats x) {
  const Floats m = at_most(abs(x), splat(4)), z = m * m;
  const Floats p = polynomial(z, 1.128379146e+00F, 1.904053785e-01F, 5.274856748e-02F,
                              3.765568143e-03F, 2.848812978e-04F, 2.050090629e-06F);
  const Floats q = polynomial(z, 1.F, 5.020751142e-01F, 1.141086517e-01F, 1.496911763e-02F,
                              1.162523145e-03F, 3.809167672e-05F);
  return with_sign_of(x, m > 3.9192058F ? splat(1) : at_most(m * p / q, splat(0x1.fffffep-1F)));
}

// sin(x + quarter_turns * pi / 2), for quarter_turns of 0 or 1.
FIRESTEEL_INLINE Floats shifted_sine(Floats x, int quarter_turns) {
  // Beyond this the two-part pi / 2 below is too short.
  constexpr float kLimit = 1e6F;
  const Floats largest = across_lanes(abs(x), [](Floats a, Floats b) { return maximum(a, b); });
  if (!(largest[0] < kLimit)) {
    for (int i = 0; i < kLanes; ++i) {
      x[i] = quarter_turns == 0 ? __builtin_sinf(x[i]) : __builtin_cosf(x[i]);
    }
    return x;
  }
  constexpr double kRounder = 0x1.8p52;
  const Doubles wide = __builtin_convertvector(x, Doubles);
  const Doubles n = (wide * 0.63661977236758134 + kRounder) - kRounder;
  const Floats r =
      __builtin_convertvector((wide - n * 0x1.921fb544p0) - n * 0x1.0b4611a626331p-34, Floats);
  const Ints quadrant = __builtin_convertvector(n, Ints) + quarter_turns;
  const Floats z = r * r;
  const Floats sine = r * polynomial(z, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
  const Floats cosine =
      polynomial(z, 1.F, -1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320, -1.F / 3628800);
  const Floats y = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -y : y;
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
