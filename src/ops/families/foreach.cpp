// Elementwise ops over lists of tensors, as optimizers use them.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

bool reads_scalars(const Graph& /*graph*/, const Node& node) {
  return node.op.schema().overload_name() == "Tensor";
}

}  // namespace

Rows foreach_rows() {
  return {
      {.names = "_foreach_add _foreach_sub _foreach_mul _foreach_neg _foreach_sqrt _foreach_lerp "
                "_foreach_maximum _foreach_zero _foreach_clamp_min _foreach_clamp_max",
       .op_class = Total,
       .pointwise = true},
      {.names = "_foreach_div", .op_class = Total, .raises_on_integers = true, .pointwise = true},
      {.names = "_foreach_addcmul _foreach_addcdiv",
       .op_class = Total,
       .raises_if = reads_scalars,
       .pointwise = true},
      {.names = "_foreach_norm _amp_foreach_non_finite_check_and_unscale", .op_class = Total},
  };
}

}  // namespace firesteel
