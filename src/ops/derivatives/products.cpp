// Derivatives of matrix products, attention and convolution.
#include "ops/attention.h"
#include "ops/convolutions.h"
#include "ops/derivation.h"
#include "ops/families.h"

namespace firesteel {
namespace {

Expr product(const Expr& a, const Expr& b) { return a.call("matmul", {b}); }

Expr as_matrix(const Expr& x) {
  const Layout layout = x.layout();
  return x.reshape({layout.numel() / layout.sizes.back(), layout.sizes.back()});
}

// For the products that eager's backward dispatches, and that autocast therefore narrows.
Expr product(const Derivation& d, const Expr& a, const Expr& b) {
  if (!d.autocast || d.builder.dtype != c10::kFloat) return product(a, b);
  const Expr left = a.converted(*d.autocast), right = b.converted(*d.autocast);
  return d.builder.call("matmul", {left, right}, *d.autocast).converted();
}

// a @ b, in the memory order of `like`, so that a parameter can take it with no copy.
Expr product_like(const Derivation& d, const Layout& like, const Expr& a, const Expr& b) {
  const bool by_columns = like.rank() == 2 && like.strides[0] == 1 &&
                          like.strides[1] == like.sizes[0] && like.sizes[0] > 1;
  return by_columns ? product(d, b.transposed(), a.transposed()).transposed() : product(d, a, b);
}

bool product_at(Derivation& d, size_t left, size_t right) {
  if (d.layout(left).rank() < 2 || d.layout(right).rank() < 2) return false;
  d.give(right, [&] {
    if (d.layout(right).rank() > 2) return product(d, d.operand(left).transposed(), d.gradient());
    return product_like(d, d.layout(right), as_matrix(d.operand(left)).transposed(),
                        as_matrix(d.gradient()));
  });
  return d.give(left, [&] {
    const Expr g = d.gradient(), other = d.operand(right).transposed();
    return g.layout().rank() > 2 ? product(d, g, other) : product_like(d, d.layout(left), g, other);
  });
}

bool matmul(Derivation& d) { return product_at(d, 0, 1); }

bool addmm(Derivation& d) {
  for (const char* name : {"alpha", "beta"}) {
    if (!d.constant(name).isScalar() || !d.constant(name).toScalar().equal(1)) return false;
  }
  d.give(0, [&] { return d.gradient(); });
  return product_at(d, 1, 2);
}

bool linear(Derivation& d) {
  if (d.layout(1).rank() != 2) return false;
  d.give(2, [&] { return d.gradient(); });
  d.give(1, [&] {
    // Eager multiplies by the transposed weight, and follows the order of that.
    const Expr g = as_matrix(d.gradient()), input = as_matrix(d.operand(0));
    const bool by_rows = d.layout(1).is_contiguous();
    return by_rows ? product(d, g.transposed(), input)
                   : product(d, input.transposed(), g).transposed();
  });
  return d.give(0, [&] {
    const Expr g = d.layout(0).rank() > 1 ? d.gradient() : as_matrix(d.gradient());
    return product_like(d, d.layout(0), g, d.viewed_operand(1));
  });
}

// Dense, with the heads inside the positions, as eager's kernel gives its gradients.
Layout heads_like(const Layout& like) {
  Layout layout = Layout::contiguous(like.sizes, like.dtype);
  layout.strides[1] = like.sizes[3];
  layout.strides[2] = like.sizes[1] * like.sizes[3];
  return layout;
}

bool attention_in_blocks(Derivation& d) {
  Expr g = d.gradient();
  if (g.layout().strides[3] != 1) {
    g = d.builder.call_giving("clone", {g, Expr::of_constant(c10::MemoryFormat::Contiguous)},
                              {Layout::contiguous(g.sizes(), c10::kFloat)})[0];
  }
  const auto gradients = d.builder.call_giving(
      "firesteel::attention_backward",
      {d.operand(0), d.operand(1), d.operand(2), d.operand(3), d.result(), g,
       d.operand("is_causal"), d.operand("scale")},
      {heads_like(d.layout(0)), heads_like(d.layout(1)), heads_like(d.layout(2))});
  for (size_t i = 0; i < 3; ++i) d.give(i, [&] { return gradients[i]; });
  return true;
}

// As eager's kernel does, it computes the weights again rather than save them.
bool attention(Derivation& d) {
  const c10::DimVector &queries = d.layout(0).sizes, &keys = d.layout(1).sizes;
  if (queries.size() != 4 || keys != d.layout(2).sizes || keys.size() != 4 ||
      keys[0] != queries[0] || queries[1] % keys[1] != 0 || d.wants(3) ||
      d.constant("dropout_p").toDouble() != 0) {
    return false;
  }
  const bool has_kernel = op_info(d.node.op).attention(d.forward, d.node).has_value();
  if (has_kernel && d.is_final) return attention_in_blocks(d);
  // What follows holds all scores at once, where torch's own kernel would not.
  constexpr int64_t kMostScores = 1 << 22;
  if (!has_kernel && queries[0] * queries[1] * queries[2] * keys[2] > kMostScores) return false;
  // The heads that share a key become more rows.
  const c10::DimVector stacked = {keys[0], keys[1], queries[1] / keys[1] * queries[2], keys[3]};
  const c10::DimVector scores = {keys[0], queries[1], queries[2], keys[2]};
  const c10::DimVector stacked_scores = {stacked[0], stacked[1], stacked[2], keys[2]};
  const c10::DimVector last = {-1};
  const double scale = attention_scale(d.forward, d.node);
  const Expr query = d.operand(0).reshape(stacked), key = d.operand(1), value = d.operand(2);
  const Expr g = d.gradient().reshape(stacked);
  d.result();

  const Expr by_weight = product(g, value.transposed()).reshape(scores);
  const Expr logits = product(query, key.transposed()).reshape(scores);
  const Expr weights = attention_weights(d.node, logits * scale, d.operand(3), true);
  const Expr by_score =
      (weights * (by_weight - (by_weight * weights).sum(last)) * scale).reshape(stacked_scores);
  d.give_in(2, heads_like(d.layout(2)),
            [&] { return product(weights.reshape(stacked_scores).transposed(), g); });
  d.give_in(1, heads_like(d.layout(1)), [&] { return product(by_score.transposed(), query); });
  return d.give_in(0, heads_like(d.layout(0)),
                   [&] { return product(by_score, key).reshape(queries); });
}

bool convolution(Derivation& d) {
  const int64_t spatial = d.layout(1).rank() - 2;
  if (!d.constant("padding").isIntList() || d.layout(0).rank() != spatial + 2) return false;
  const auto per_dim = [&](const char* name) {
    const c10::IValue given = d.constant(name);
    const c10::DimVector values = given.isNone() ? c10::DimVector{0} : given.toDimVector();
    return values.size() == 1 ? c10::DimVector(spatial, values[0]) : values;
  };
  const bool transposed = name_of(d.node).starts_with("conv_transpose") ||
                          (d.constant("transposed").isBool() && d.constant("transposed").toBool());
  const std::vector<bool> wanted = {d.wants(0), d.wants(1), d.wants(2)};
  std::vector<Layout> layouts(3);
  for (size_t i = 0; i < 3; ++i) {
    if (wanted[i]) layouts[i] = image_gradient_layout(d.forward, d.node, i);
  }
  const std::vector<Layout> orders = layouts;
  // Our kernel writes a weight's gradient only in this order.
  if (wanted[1] && d.layout(1).is_contiguous()) layouts[1] = d.layout(1);
  const auto gradients = d.builder.call_giving(
      "convolution_backward",
      {d.gradient(), d.operand(0), d.operand(1), c10::DimVector{d.result_layout().sizes[1]},
       per_dim("stride"), per_dim("padding"), per_dim("dilation"), transposed,
       per_dim("output_padding"), d.operand("groups"), Expr::of_constant(wanted)},
      layouts);
  for (size_t i = 0; i < 3; ++i) d.give_in(i, orders[i], [&] { return gradients[i]; });
  return true;
}

}  // namespace

void add_product_derivatives(OpTable& table) {
  constexpr auto kRule = &OpInfo::derive;
  table.set(kRule, "mm bmm matmul", matmul);
  table.set(kRule, "addmm", addmm);
  table.set(kRule, "linear", linear);
  table.set(kRule, "scaled_dot_product_attention", attention);
  table.set(kRule,
            "conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d conv_transpose3d",
            convolution);
}

}  // namespace firesteel
