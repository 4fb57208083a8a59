// Composite ops restated as ATen restates them on the CPU, so that derivatives can read their
// masks, statistics and indices.
#include <ATen/Context.h>
#include <ATen/OpMathType.h>

#include "cpu/kernels.h"
#include "cpu/masks.h"
#include "cpu/rewrites.h"
#include "cpu/tuning.h"
#include "ops/attention.h"
#include "ops/openings.h"

namespace firesteel::cpu {
namespace {

// The draws are eager's: the same op, over memory in the same order.
Expr dropout_factors(GraphBuilder& b, Layout layout, double dropped) {
  const double kept = 1 - dropped;
  layout.dtype = c10::kBool;
  const Expr mask = b.empty(layout);
  const bool is_ours = layout.numel() >= kSmallestOwnMask && !b.graph.backend && can_draw_masks();
  b.define(is_ours ? "firesteel::draw_mask_" : "bernoulli_.float", {mask, kept}, mask.value());
  return mask.converted() * (b.dtype == c10::kDouble ? 1 / kept : 1 / static_cast<float>(kept));
}

bool dropout(GraphBuilder& b, const Node& node) {
  const Expr input = b.operand(node, 0);
  const double dropped = node.arguments[1].constant.toDouble();
  if (dropped >= 1 || node.results[0] == input.value() || !input.layout().dense()) return false;
  b.define("mul.Tensor", {input, dropout_factors(b, input.layout(), dropped)}, node.results);
  return true;
}

bool batch_norm(GraphBuilder& b, const Node& node) {
  // Beside an input in half precision, the parameters may be in float32.
  c10::ScalarType statistics = b.dtype;
  for (const size_t position : {1, 2, 3, 4}) {
    if (const Layout* parameter = b.graph.layout(node.arguments[position]))
      statistics = parameter->dtype;
  }
  open_batch_norm(b, node, statistics);
  return true;
}

// Eager saves a copy of the weight, and of an input that is not contiguous.
bool instance_norm(GraphBuilder& b, const Node& node) {
  const Expr input = b.operand(node, 0), weight = b.operand(node, 1);
  const auto has = [&](size_t position) {
    return b.graph.layout(node.arguments[position]) != nullptr;
  };
  const bool is_saved_itself =
      input.layout().is_contiguous() || b.graph.values[input.value()].reordered;
  if (!constant_of(node, "use_input_stats").toBool() || has(3) || has(4) || (has(2) && !has(1)) ||
      input.layout().rank() < 3 || (node.taped && !is_saved_itself) || b.dtype != c10::kFloat ||
      b.graph.backend)
    return false;
  const Expr copy = has(1) ? weight.copied(weight.layout().contiguous()) : Expr();
  b.define(
      "group_norm",
      {input, input.sizes()[1], copy, has(2) ? b.operand(node, 2) : Expr(), b.operand(node, 7)},
      node.results);
  return true;
}

// Where eager itself spells attention out: with dropout, with a mask that is learned, or where its
// kernel is switched off or cannot read an operand.
bool spell_out_attention(GraphBuilder& b, const Node& node) {
  const Expr query = b.operand(node, 0), mask = b.operand(node, 3);
  const c10::DimVector queries = query.sizes(), keys = b.operand(node, 1).sizes();
  const double dropped = node.arguments[4].constant.toDouble();
  const bool learns_mask = mask && b.graph.values[mask.value()].requires_grad;
  bool in_blocks = dropped == 0 && !learns_mask && at::globalContext().userEnabledFlashSDP();
  for (const size_t i : {0, 1, 2}) in_blocks &= b.operand(node, i).layout().strides.back() == 1;
  if (in_blocks || dropped >= 1 || queries.size() != 4 || keys.size() != 4 ||
      keys[0] != queries[0] || keys[1] != queries[1] || keys != b.operand(node, 2).sizes() ||
      !b.graph.layout(node.results[0]).is_contiguous()) {
    return false;
  }
  // As in eager, it is scaled copies of the queries and keys that are saved, and half precision
  // is widened first.
  const double scale = attention_scale(b.graph, node), root = std::sqrt(std::abs(scale));
  b.dtype = at::toOpMathType(b.dtype);
  const Expr scaled = query.converted() * std::copysign(root, scale);
  const Expr scores = scaled.call("matmul", {(b.operand(node, 1).converted() * root).transposed()});
  Expr weights = attention_weights(node, scores, mask, false);
  if (dropped > 0) {
    const Expr factors = dropout_factors(b, weights.layout(), dropped);
    weights = weights * factors;
  }
  b.define_rounded("matmul", {weights, b.operand(node, 2).converted()}, node.results[0]);
  return true;
}

bool attention(GraphBuilder& b, const Node& node) {
  if (spell_out_attention(b, node)) return true;
  const c10::DimVector queries = b.operand(node, 0).sizes(), keys = b.operand(node, 1).sizes();
  if (queries.size() != 4 || keys.size() != 4) return false;
  const std::optional<AttentionForm> form = op_info(node.op).attention(b.graph, node);
  if (!(form && has_kernel(*form)) &&
      queries[0] * queries[1] * queries[2] * keys[2] > kMostHeldScores)
    return false;
  Node whole = node;
  whole.is_opened = true;
  b.graph.append(std::move(whole));
  return true;
}

}  // namespace

Rewrite opening_rule(std::string_view op) {
  if (op == "dropout") return dropout;
  if (op == "gru" || op == "rnn_tanh" || op == "rnn_relu") return unroll_recurrence;
  if (op == "instance_norm") return instance_norm;
  if (op == "batch_norm") return batch_norm;
  return op == "scaled_dot_product_attention" ? attention : common_opening_of(op);
}

}  // namespace firesteel::cpu
