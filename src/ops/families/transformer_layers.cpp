// The ops behind the fast paths of nn.MultiheadAttention and nn.TransformerEncoderLayer, spelled
// out as ops that have forms. With a mask they stay as they are.
#include "ops/family.h"

namespace firesteel {
namespace {

using enum OpClass;

class Layer {
 public:
  Layer(GraphBuilder& builder, const Node& node) : builder_(builder), node_(node) {}

  [[nodiscard]] bool is_unmasked_batch(const Expr& input) const {
    return input.layout().rank() == 3 && operand("mask").value() == kNoValue;
  }

  [[nodiscard]] Expr operand(const std::string& name) const {
    return {builder_, *find_argument(node_, name)};
  }
  [[nodiscard]] bool flag(const char* name) const {
    return operand(name).argument().constant.toBool();
  }

  // All but the last projection.
  [[nodiscard]] Expr attend(const Expr& x, const char* heads_name) const {
    const c10::DimVector sizes = x.sizes();
    const int64_t heads = operand(heads_name).argument().constant.toInt();
    const Expr all = x.call("linear", {operand("qkv_weight"), operand("qkv_bias")})
                         .reshape({sizes[0], sizes[1], 3, heads, sizes[2] / heads});
    std::vector<Expr> parts;
    for (const int part : {0, 1, 2})
      parts.push_back(all.call("select.int", {2, part}).call("transpose.int", {1, 2}));
    return builder_.call("scaled_dot_product_attention", parts)
        .call("transpose.int", {1, 2})
        .reshape(sizes);
  }

  [[nodiscard]] std::vector<Expr> norm_arguments(const Expr& x, const std::string& number) const {
    return {x, c10::DimVector{x.sizes()[2]}, operand("norm_weight_" + number),
            operand("norm_bias_" + number), operand("eps")};
  }

 private:
  GraphBuilder& builder_;
  const Node& node_;
};

bool self_attention(GraphBuilder& b, const Node& node) {
  const Layer layer(b, node);
  const Expr x = layer.operand("query");
  if (!layer.is_unmasked_batch(x) || layer.flag("need_weights") ||
      layer.operand("key").value() != x.value() || layer.operand("value").value() != x.value()) {
    return false;
  }
  b.define("linear",
           {layer.attend(x, "num_head"), layer.operand("proj_weight"), layer.operand("proj_bias")},
           node.results[0]);
  return true;
}

bool encoder_layer(GraphBuilder& b, const Node& node) {
  const Layer layer(b, node);
  Expr x = layer.operand("src");
  if (!layer.is_unmasked_batch(x)) return false;
  const bool norm_first = layer.flag("norm_first");
  const auto norm = [&](const char* number) {
    return b.call("layer_norm", layer.norm_arguments(x, number));
  };
  x = x + layer.attend(norm_first ? norm("1") : x, "num_heads")
              .call("linear", {layer.operand("proj_weight"), layer.operand("proj_bias")});
  if (!norm_first) x = norm("1");
  const Expr update =
      (norm_first ? norm("2") : x)
          .call("linear", {layer.operand("ffn_weight_1"), layer.operand("ffn_bias_1")})
          .call(layer.flag("use_gelu") ? "gelu" : "relu")
          .call("linear", {layer.operand("ffn_weight_2"), layer.operand("ffn_bias_2")});
  if (norm_first) {
    b.define("add.Tensor", {update, x}, node.results);
  } else {
    b.define("layer_norm", layer.norm_arguments(update + x, "2"), node.results);
  }
  return true;
}

}  // namespace

Rows transformer_layers_rows() {
  return {
      {.names = "_native_multi_head_attention", .op_class = Checked, .lower = self_attention},
      {.names = "_transformer_encoder_layer_fwd", .op_class = Checked, .lower = encoder_layer},
  };
}

}  // namespace firesteel
