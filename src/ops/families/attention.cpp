// Scaled dot-product attention, as a kernel that works in blocks computes it: the weights are never
// saved. A target that would keep them opens the op into others.
#include "ops/attention.h"
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

bool attention(const Graph& graph, const Node& node, Layout& result) {
  const Layout* query = graph.layout(node.arguments[0]);
  const c10::DimVector& key = graph.layout(node.arguments[1])->sizes;
  const bool grouped = find_argument(node, "enable_gqa")->constant.toBool();
  if (query->rank() != 4 || key.size() != 4 || key != graph.layout(node.arguments[2])->sizes ||
      key[0] != query->sizes[0] || key[3] != query->sizes[3] ||
      (grouped ? query->sizes[1] % key[1] != 0 : query->sizes[1] != key[1])) {
    return false;
  }
  c10::DimVector scores = query->sizes;
  scores[3] = key[2];
  return broadcasts_to(graph.layout(node.arguments[3]), scores) &&
         ordered_like({query}, query->sizes, result);
}

Formula scores_of(const Graph& graph, const Node& node, c10::ScalarType dtype, ValueId mask) {
  Formula scores;
  const Term scaled =
      scores.add({Primitive::Mul,
                  dtype,
                  {scores.result(dtype), constant_in(dtype, attention_scale(graph, node))}});
  if (mask == kNoValue) return scores;
  Term added = Term::of_value(graph, mask);
  if (added.dtype == c10::kBool) {
    added = scores.add(
        {Primitive::Select, dtype, {added, constant_in(dtype, 0), constant_in(dtype, -INFINITY)}});
  }
  added = scores.cast(added, dtype);
  scores.add({Primitive::Add, dtype, {scaled, added}});
  return scores;
}

std::optional<AttentionForm> attention_with(const Graph& graph, const Node& node, ValueId out) {
  const auto argument = [&](const char* name) { return find_argument(node, name); };
  const Layout& result = graph.layout(out);
  const ValueId values[] = {argument("query")->value(), argument("key")->value(),
                            argument("value")->value(), out};
  for (const ValueId value : values) {
    if (!suits_form(graph, value, result.device) || graph.layout(value).dtype != result.dtype ||
        graph.layout(value).rank() != 4)
      return std::nullopt;
  }
  const auto& query = graph.layout(values[0]).sizes;
  const auto& key = graph.layout(values[1]).sizes;
  const auto& value = graph.layout(values[2]).sizes;
  if (key[0] != query[0] || value[0] != query[0] || key[1] != value[1] || query[1] % key[1] != 0 ||
      key[2] != value[2])
    return std::nullopt;
  AttentionForm form = {query[0], query[1], query[1] / key[1], query[2],
                        key[2],   query[3], value[3]};
  const c10::DimVector batch = {form.batch, form.heads};
  form.query = MatrixView::of(graph, values[0], batch);
  form.key = MatrixView::of(graph, values[1], batch);
  form.value = MatrixView::of(graph, values[2], batch);
  form.out = MatrixView::of(graph, values[3], batch);
  form.causal = argument("is_causal")->constant.toBool();
  const ValueId mask = argument("attn_mask")->value();
  if (!argument("attn_mask")->is_none() &&
      (form.causal || !suits_form(graph, mask, result.device) ||
       (graph.layout(mask).dtype != c10::kBool && graph.layout(mask).dtype != result.dtype)))
    return std::nullopt;
  form.scores = scores_of(graph, node, at::toOpMathType(result.dtype), mask);
  return form;
}

std::optional<AttentionForm> attention(const Graph& graph, const Node& node) {
  if (find_argument(node, "dropout_p")->constant.toDouble() != 0) return std::nullopt;
  return attention_with(graph, node, node.results[0]);
}

std::optional<AttentionForm> attention_backward(const Graph& graph, const Node& node) {
  std::optional<AttentionForm> form =
      attention_with(graph, node, find_argument(node, "out")->value());
  if (!form) return form;
  const c10::DimVector batch = {form->batch, form->heads};
  const auto view = [&](ValueId value) { return MatrixView::of(graph, value, batch); };
  form->gradients = std::make_shared<const AttentionForm::Gradients>(AttentionForm::Gradients{
      view(find_argument(node, "gradient")->value()), view(node.results[0]), view(node.results[1]),
      view(node.results[2])});
  return form;
}

// Those of the queries, the keys and the values, by ordinary ops and in full precision. They
// hold all scores at once.
std::array<Expr, 3> spelled_out_gradients(const Graph& graph, const Node& node,
                                          const std::vector<Expr>& operands, const Expr& gradient) {
  const auto product = [](const Expr& a, const Expr& b) { return a.call("matmul", {b}); };
  const c10::DimVector queries = operands[0].sizes(), keys = operands[1].sizes();
  // The heads that share a key become more rows.
  const c10::DimVector stacked = {keys[0], keys[1], queries[1] / keys[1] * queries[2], keys[3]};
  const c10::DimVector scores = {keys[0], queries[1], queries[2], keys[2]};
  const c10::DimVector stacked_scores = {stacked[0], stacked[1], stacked[2], keys[2]};
  const c10::DimVector last = {-1};
  const double scale = attention_scale(graph, node);
  GraphBuilder& builder = *gradient.builder();
  builder.dtype = at::toOpMathType(builder.dtype);
  const Expr query = operands[0].converted().reshape(stacked), key = operands[1].converted();
  const Expr value = operands[2].converted(), g = gradient.converted().reshape(stacked);

  const Expr by_weight = product(g, value.transposed()).reshape(scores);
  const Expr logits = product(query, key.transposed()).reshape(scores);
  const Expr weights = attention_weights(node, logits * scale, operands[3], true);
  const Expr by_score =
      (weights * (by_weight - (by_weight * weights).sum(last)) * scale).reshape(stacked_scores);
  const Expr by_value = product(weights.reshape(stacked_scores).transposed(), g);
  const Expr by_key = product(by_score.transposed(), query);
  return {product(by_score, key).reshape(queries), by_key, by_value};
}

bool attention_backward(GraphBuilder& b, const Node& node) {
  const auto gradients =
      spelled_out_gradients(b.graph, node, b.first_operands(node, 4), b.operand(node, 5));
  for (size_t i = 0; i < 3; ++i) b.define_rounded("clone", {gradients[i]}, node.results[i]);
  return true;
}

// Dense, with the heads inside the positions, as eager's kernel gives its gradients.
Layout heads_like(const Layout& like) {
  Layout layout = like.contiguous();
  layout.strides[1] = like.sizes[3];
  layout.strides[2] = like.sizes[1] * like.sizes[3];
  return layout;
}

bool attention(Derivation& d) {
  const c10::DimVector &queries = d.layout(0).sizes, &keys = d.layout(1).sizes;
  if (queries.size() != 4 || keys != d.layout(2).sizes || keys.size() != 4 ||
      keys[0] != queries[0] || queries[1] % keys[1] != 0 || d.wants(3) ||
      d.constant("dropout_p").toDouble() != 0) {
    return false;
  }
  Expr g = d.gradient();
  std::vector<Expr> operands = {d.operand(0), d.operand(1), d.operand(2), d.operand(3), d.result()};
  const std::vector layouts = {heads_like(d.layout(0)), heads_like(d.layout(1)),
                               heads_like(d.layout(2))};
  if (!d.is_final) {
    const auto gradients = spelled_out_gradients(d.forward, d.node, operands, g);
    for (size_t i = 0; i < 3; ++i) d.give_in(i, layouts[i], [&] { return gradients[i]; });
    return true;
  }
  if (g.layout().strides[3] != 1) g = g.copied(g.layout().contiguous());
  operands.insert(operands.end(), {g, d.operand("is_causal"), d.operand("scale")});
  const auto gradients = d.builder.call_giving("firesteel::attention_backward", operands, layouts);
  for (size_t i = 0; i < 3; ++i) d.give(i, [&] { return gradients[i]; });
  return true;
}

}  // namespace

Rows attention_rows() {
  return {
      {.names = "scaled_dot_product_attention",
       .op_class = Total,
       .layout = attention,
       .derive = attention,
       .is_composite = true,
       .attention = attention},
      {.names = "firesteel::attention_backward",
       .op_class = Total,
       .attention = attention_backward,
       .lower = attention_backward},
  };
}

}  // namespace firesteel
