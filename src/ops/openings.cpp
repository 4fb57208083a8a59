#include "ops/openings.h"

#include <ATen/core/Reduction.h>

namespace firesteel {
namespace {

bool max_pool(GraphBuilder& b, const Node& node) {
  Layout indices = b.graph.layout(node.results[0]);
  indices.dtype = c10::kLong;
  b.define("max_pool2d_with_indices", b.first_operands(node, 6),
           {node.results[0], b.new_result(indices)});
  return true;
}

template <bool OfLogits>
bool likelihood_loss(GraphBuilder& b, const Node& node) {
  std::vector<Expr> arguments = b.first_operands(node, 5);
  if (arguments[0].layout().rank() != 2 || arguments[1].layout().dtype != c10::kLong ||
      (OfLogits && node.arguments[5].constant.toDouble() != 0)) {
    return false;
  }
  if (OfLogits) arguments[0] = arguments[0].call("log_softmax.int", {1});
  b.define("nll_loss_forward", arguments, {node.results[0], b.new_result(b.contiguous({}))});
  return true;
}

bool l1_loss(GraphBuilder& b, const Node& node) {
  const int64_t reduction = node.arguments[2].constant.toInt();
  const Expr error = b.operand(node, 0) - b.operand(node, 1);
  if (reduction == at::Reduction::None) {
    b.define("abs", {error}, node.results);
  } else {
    b.define(reduction == at::Reduction::Mean ? "mean" : "sum", {error.call("abs")}, node.results);
  }
  return true;
}

}  // namespace

Rewrite common_opening_of(std::string_view op) {
  constexpr std::pair<std::string_view, Rewrite> kRules[] = {
      {"max_pool2d", max_pool},
      {"cross_entropy_loss", likelihood_loss<true>},
      {"nll_loss", likelihood_loss<false>},
      {"nll_loss_nd", likelihood_loss<false>},
      {"l1_loss", l1_loss}};
  for (const auto& [name, rule] : kRules) {
    if (name == op) return rule;
  }
  return nullptr;
}

void open_batch_norm(GraphBuilder& b, const Node& node, c10::ScalarType statistics) {
  const bool training = node.arguments[5].constant.toBool();
  const int64_t channels = b.graph.layout(node.results[0]).sizes[1];
  const Layout layout = Layout::contiguous({training ? channels : 0}, statistics, b.device);
  b.define("native_batch_norm", b.first_operands(node, 8),
           {node.results[0], b.new_result(layout), b.new_result(layout)});
}

}  // namespace firesteel
