#pragma once

#include <cmath>

#include "cpu/simd/routines.h"
#include "runtime/workspace.h"

namespace firesteel::cpu {

// Null for no value.
inline const float* floats_of(const Workspace& workspace, ValueId value) {
  return value == kNoValue ? nullptr : static_cast<const float*>(workspace.read(value));
}

// The one shape of formula that our products apply while their results are in registers.
// In other dtypes than float32 there is only a bias and an activation.
struct Epilogue {
  ValueId bias = kNoValue, scale = kNoValue, shift = kNoValue, residual = kNoValue;
  float low = -INFINITY, high = INFINITY;
  std::optional<simd::Routine> activation;

  // Empty where the formula has another shape.
  static std::optional<Epilogue> of(const Graph& graph, const ProductForm& form);
  static std::optional<Epilogue> of(const Graph& graph, const ConvolutionForm& form);

  // For float32.
  [[nodiscard]] simd::Epilogue bound_to(const Workspace& workspace) const;
  [[nodiscard]] std::string describe() const;
};

// For the part of the result that starts at `column` of the row at `offset`.
simd::Epilogue shifted(simd::Epilogue epilogue, int64_t offset, int64_t column);

}  // namespace firesteel::cpu
