// Ops that make or fill a tensor from numbers or from the random stream.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;
using enum Primitive;

Term fill_with(LoopBuilder& b, Term value) {
  const Argument* pinned = b.argument("pin_memory");
  return pinned == nullptr || !pinned->constant.toBool() ? b.emit(Copy, value) : Term();
}

Term zeros(LoopBuilder& b) { return fill_with(b, 0); }

Term ones(LoopBuilder& b) { return fill_with(b, 1); }

Term full(LoopBuilder& b) { return fill_with(b, b.operand("fill_value")); }

Term fill(LoopBuilder& b) { return fill_with(b, b.operand("value")); }

// Some overloads read a bound out of a tensor, and check it.
bool reads_a_bound(const Graph& /*graph*/, const Node& node) {
  return std::ranges::any_of(std::array{"start", "end", "low", "high"}, [&](const char* name) {
    const Argument* bound = find_argument(node, name);
    return bound != nullptr && bound->kind == Argument::Kind::Value;
  });
}

}  // namespace

Rows factories_rows() {
  return {
      {.names = "zeros zeros_like new_zeros zero", .op_class = Total, .loop = zeros},
      {.names = "ones ones_like new_ones", .op_class = Total, .loop = ones},
      {.names = "full full_like new_full",
       .op_class = Total,
       .pointwise = true,
       .keeps_order = true,
       .loop = full},
      {.names = "fill", .op_class = Total, .pointwise = true, .keeps_order = true, .loop = fill},
      {.names = "empty empty_like empty_strided new_empty scalar_tensor arange eye",
       .op_class = Total},
      {.names = "rand randn randint randperm rand_like randn_like uniform exponential",
       .op_class = Total},
      {.names = "linspace randint_like", .op_class = Total, .raises_if = reads_a_bound},
      {.names = "normal bernoulli multinomial", .op_class = Checked},
  };
}

}  // namespace firesteel
