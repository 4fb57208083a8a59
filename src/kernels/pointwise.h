// What the pointwise steps of both precisions share.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace firesteel::kernels::FIRESTEEL_ISA {

// A pair of ops rounds twice, as the two that it stands for do.
template <StepKind Kind, typename T>
FIRESTEEL_INLINE T arithmetic(T a, T b, T c) {
  switch (Kind) {
    case StepKind::Cube: return a * a * a;
    case StepKind::Add: return a + b;
    case StepKind::Sub: return a - b;
    case StepKind::Mul: return a * b;
    case StepKind::Div: return a / b;
    case StepKind::MulAdd: return a * b + c;
    case StepKind::MulMul: return a * b * c;
    case StepKind::AddMul: return (a + b) * c;
    case StepKind::SubMul: return (a - b) * c;
    case StepKind::MulSubFrom: return c - a * b;
    case StepKind::Select: return a != 0 ? b : c;
    default: return a;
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
