// What the pointwise routines of both precisions share.
#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {

// A pair of ops rounds twice, as the two that it stands for do.
template <Routine Kind, typename T>
FIRESTEEL_INLINE T arithmetic(T a, T b, T c) {
  if constexpr (Kind == Routine::Cube) {
    return a * a * a;
  } else if constexpr (Kind == Routine::Add) {
    return a + b;
  } else if constexpr (Kind == Routine::Sub) {
    return a - b;
  } else if constexpr (Kind == Routine::Mul) {
    return a * b;
  } else if constexpr (Kind == Routine::Div) {
    return a / b;
  } else if constexpr (Kind == Routine::MulAdd) {
    return a * b + c;
  } else if constexpr (Kind == Routine::MulMul) {
    return a * b * c;
  } else if constexpr (Kind == Routine::AddMul) {
    return (a + b) * c;
  } else if constexpr (Kind == Routine::SubMul) {
    return (a - b) * c;
  } else if constexpr (Kind == Routine::MulSubFrom) {
    return c - a * b;
  } else if constexpr (Kind == Routine::Select) {
    return a != 0 ? b : c;
  } else {
    static_assert(Kind == Routine::Copy, "this routine has no arithmetic");
    return a;
  }
}

template <template <Routine, int, unsigned> class Variant, Routine Kind, int Arity,
          unsigned Splats = (1U << Arity) - 1>
TileFunction with_splats(unsigned splats) {
  if constexpr (Splats > 0) {
    if (splats != Splats) return with_splats<Variant, Kind, Arity, Splats - 1>(splats);
  }
  return Variant<Kind, Arity, Splats>::run;
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
