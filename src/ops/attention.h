#pragma once

#include <cmath>

#include "ops/graph_builder.h"
#include "ops/op_info.h"

namespace firesteel {

// Of a scaled_dot_product_attention node.
inline double attention_scale(const Graph& graph, const Node& node) {
  const auto depth = static_cast<double>(graph.layout(node.arguments[0].value()).sizes.back());
  return find_argument(node, "scale")->constant.toOptional<double>().value_or(1 / std::sqrt(depth));
}

// From the scaled products of its queries and keys to its weights.
inline Expr attention_weights(const Node& node, Expr logits, const Expr& mask) {
  GraphBuilder& b = *logits.builder();
  const c10::DimVector sizes = logits.sizes();
  if (find_argument(node, "is_causal")->constant.toBool()) {
    const Expr query = b.arange(sizes[2]).call("unsqueeze", {1});
    logits = where(compare("ge", query, b.arange(sizes[3])), logits, -INFINITY);
  }
  if (!mask) return logits.call("softmax.int", {-1});
  logits = mask.layout().dtype == c10::kBool ? where(mask, logits, -INFINITY) : logits + mask;
  // A query that may see no key has no weights.
  return logits.call("_safe_softmax", {-1});
}

}  // namespace firesteel
