// What a family's file has at hand, and the list of those files.
#pragma once

#include "ops/derivation.h"
#include "ops/layout_rules.h"
#include "ops/loop_builder.h"

namespace torch {
class Library;
}

namespace firesteel {

using Rows = std::vector<OpRow>;

// clang-format off
#define FIRESTEEL_FAMILIES(X)                                                                      \
  X(arithmetic) X(functions) X(activations) X(logic) X(foreach) X(factories) X(views) X(copies)    \
  X(indexing) X(reductions) X(normalization) X(group_norm) X(losses) X(products) X(attention)      \
  X(convolution) X(pooling) X(resampling) X(transformer_layers) X(autograd_ops) X(own_ops)
// clang-format on

#define FIRESTEEL_DECLARE(family) Rows family##_rows();
FIRESTEEL_FAMILIES(FIRESTEEL_DECLARE)
#undef FIRESTEEL_DECLARE

// By its full name. Registers them all on first use.
c10::OperatorHandle own_op(std::string_view name);
void define_autograd_ops(torch::Library& library);

// Fills in what all elementwise ops share. One that has a loop also broadcasts as loops do.
inline Rows elementwise(Rows rows) {
  for (OpRow& row : rows) {
    row.op_class = OpClass::Total;
    row.pointwise = true;
    row.keeps_order = row.loop != nullptr;
    if (row.loop != nullptr && row.layout == nullptr) row.layout = like_operands;
  }
  return rows;
}

template <Primitive Which>
Term unary(LoopBuilder& b) {
  return b.emit(Which, b.operand(0));
}

template <Primitive Which, size_t Left = 0>
Term binary(LoopBuilder& b) {
  return b.emit(Which, b.operand(Left), b.operand(1 - Left));
}

inline bool pass_gradient_on(Derivation& d) {
  return d.give(0, [&] { return d.gradient(); });
}

// A derivative that is a formula of the gradient g and of the op's input x, or of its result y.
#define FIRESTEEL_OF_X(formula)                      \
  [](Derivation& d) {                                \
    return d.give(0, [&] {                           \
      const Expr g = d.gradient(), x = d.operand(0); \
      return formula;                                \
    });                                              \
  }
#define FIRESTEEL_OF_Y(formula)                    \
  [](Derivation& d) {                              \
    return d.give(0, [&] {                         \
      const Expr g = d.gradient(), y = d.result(); \
      return formula;                              \
    });                                            \
  }

}  // namespace firesteel
