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

// From the scaled products of its queries and keys to its weights. Eager adds its masks, so a NaN
// behind one still shows. Only its kernel that works `in_blocks` skips the keys after a query.
inline Expr attention_weights(const Node& node, Expr logits, const Expr& mask, bool in_blocks) {
  GraphBuilder& b = *logits.builder();
  const c10::DimVector sizes = logits.sizes();
  const auto masked = [&](const Expr& seen) {
    return logits + where(seen, b.zeros({}), -INFINITY);
  };
  if (find_argument(node, "is_causal")->constant.toBool()) {
    const Expr query = b.arange(sizes[2]).call("unsqueeze", {1});
    const Expr seen = compare("ge", query, b.arange(sizes[3]));
    logits = in_blocks ? where(seen, logits, -INFINITY) : masked(seen);
  }
  if (mask) logits = mask.layout().dtype == c10::kBool ? masked(mask) : logits + mask;
  // A query whose scores are all minus infinity has no weights.
  return logits.call("_safe_softmax", {-1});
}

}  // namespace firesteel
