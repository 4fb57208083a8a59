// What the pointwise steps of both precisions share.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace firesteel::kernels::FIRESTEEL_ISA {

// A pair of ops rounds twice, as the two that it stands for do.
template <StepKind Kind, typename T>
FIRESTEEL_INLINE T arithmetic(T a, T b, T c) {
  if constexpr (Kind == StepKind::Cube) {
    return a * a * a;
  } else if constexpr (Kind == StepKind::Add) {
    return a + b;
  } else if constexpr (Kind == StepKind::Sub) {
    return a - b;
  } else if constexpr (Kind == StepKind::Mul) {
    return a * b;
  } else if constexpr (Kind == StepKind::Div) {
    return a / b;
  } else if constexpr (Kind == StepKind::MulAdd) {
    return a * b + c;
  } else if constexpr (Kind == StepKind::MulMul) {
    return a * b * c;
  } else if constexpr (Kind == StepKind::AddMul) {
    return (a + b) * c;
  } else if constexpr (Kind == StepKind::SubMul) {
    return (a - b) * c;
  } else if constexpr (Kind == StepKind::MulSubFrom) {
    return c - a * b;
  } else if constexpr (Kind == StepKind::Select) {
    return a != 0 ? b : c;
  } else {
    static_assert(Kind == StepKind::Copy, "this step has no arithmetic");
    return a;
  }
}

template <template <StepKind, int, unsigned> class Step, StepKind Kind, int Arity,
          unsigned Splats = (1U << Arity) - 1>
StepKernel with_splats(unsigned splats) {
  if constexpr (Splats > 0) {
    if (splats != Splats) return with_splats<Step, Kind, Arity, Splats - 1>(splats);
  }
  return Step<Kind, Arity, Splats>::run;
}

}  // namespace firesteel::kernels::FIRESTEEL_ISA
