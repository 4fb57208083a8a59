// Losses. Those that are made of other ops are opened by a target.
#include <ATen/core/Reduction.h>

#include "ops/family.h"
#include "ops/installed_torch.h"

namespace firesteel {
namespace {

using enum OpClass;

bool class_loss(const Graph& graph, const Node& node, Layout& result) {
  const Layout &input = *graph.layout(node.arguments[0]),
               &target = *graph.layout(node.arguments[1]);
  if (input.rank() != 2 || target.sizes != c10::DimVector{input.sizes[0]} ||
      graph.layout(node.arguments[2]) != nullptr) {
    return false;
  }
  const bool by_row = node.arguments[3].constant.toInt() == at::Reduction::None;
  return contiguous(by_row ? target.sizes : c10::DimVector(), result);
}

// Written as a comparison with the classes, it fuses with the softmax before it.
bool negative_log_likelihood(Derivation& d) {
  constexpr int64_t kExactInFloat = 1 << 24;
  const Layout& input = d.layout(0);
  const int64_t ignored = d.constant("ignore_index").toInt();
  if (d.is_tensor(2) || input.rank() != 2 || input.sizes[1] >= kExactInFloat ||
      std::abs(ignored) >= kExactInFloat) {
    const Layout layout = d.builder.contiguous(input.sizes);
    return d.give(0, [&] { return d.by_backward_op("nll_loss_backward", 5, layout, d.result(1)); });
  }
  d.keep(0);
  return d.give_contiguous(0, [&] {
    const int64_t reduction = d.constant("reduction").toInt();
    const Expr target = d.operand(1).call("unsqueeze", {1}).converted();
    Expr g = reduction == at::Reduction::None ? d.gradient().call("unsqueeze", {1}) : d.gradient();
    if (reduction == at::Reduction::Mean) g = g / d.result(1);
    const Expr by_row = where(compare("eq", target, ignored), 0, -g);
    return where(compare("eq", target, d.builder.arange(input.sizes[1])), by_row, 0);
  });
}

Expr gradient_of_each_loss(Derivation& d) {
  const bool mean = d.constant("reduction").toInt() == at::Reduction::Mean;
  return mean ? d.gradient() / d.layout(0).numel() : d.gradient();
}

bool squared_error(Derivation& d) {
  if (d.layout(0).sizes != d.layout(1).sizes) return false;
  const Expr each = gradient_of_each_loss(d) * 2;
  Expr g = (d.operand(0) - d.operand(1)) * each;
  d.give_contiguous(0, [&] { return g; });
  return d.give_contiguous(1, [&] { return -g; });
}

bool logistic_loss(Derivation& d) {
  const std::optional<bool> has_two_terms = logistic_loss_has_two_terms();
  if (d.is_tensor(2) || d.is_tensor(3) || !has_two_terms) return false;
  const Expr g = gradient_of_each_loss(d), x = d.operand(0), target = d.operand(1);
  d.give(0, [&] {
    if (!*has_two_terms) return (x.call("sigmoid") - target) * g;
    return (x.call("sigmoid") * (-target + 1) - (-x).call("sigmoid") * target) * g;
  });
  return d.give(1, [&] { return -x * g; });
}

}  // namespace

Rows losses_rows() {
  return {
      {.names = "cross_entropy_loss nll_loss_nd", .op_class = Checked, .layout = class_loss},
      {.names = "nll_loss_forward",
       .op_class = Checked,
       .derive = negative_log_likelihood,
       .precision = Precision::Full},
      {.names = "nll_loss nll_loss_backward binary_cross_entropy", .op_class = Checked},
      {.names = "mse_loss",
       .op_class = Total,
       .derive = squared_error,
       .precision = Precision::Full},
      {.names = "binary_cross_entropy_with_logits",
       .op_class = Total,
       .derive = logistic_loss,
       .precision = Precision::Full},
      {.names = "l1_loss smooth_l1_loss", .op_class = Total},
  };
}

}  // namespace firesteel
