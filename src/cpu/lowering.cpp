// Which ops the CPU restates as others, so that its kernels can take them.
#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/rewrites.h"
#include "cpu/tuning.h"
#include "ops/graph_builder.h"
#include "ops/images.h"

namespace firesteel::cpu {
namespace {

bool by_row(GraphBuilder& b, const Node& node) {
  if (!computes_in_float32(b.dtype)) return false;
  if (name_of(node).find("batch_norm") != std::string_view::npos) {
    const Layout& input = *b.graph.layout(*find_argument(node, "input"));
    if (input.strides[1] != 1 && input.numel() / input.sizes[0] / input.sizes[1] < kShortestPlane)
      return false;
  }
  return op_info(node.op).lower(b, node);
}

bool attention_without_kernel(GraphBuilder& b, const Node& node) {
  const OpInfo& info = op_info(node.op);
  const std::optional<AttentionForm> form = info.attention(b.graph, node);
  return !(form && has_kernel(*form)) && info.lower(b, node);
}

Expr with_channels_last(const Expr& images) {
  return images.laid_out(images.layout().channels_last());
}

// Appends the node with that result in the given order, and a copy where it has to be in another.
void append_in_order(GraphBuilder& b, Node node, size_t position, const Layout& order) {
  const ValueId result = node.results[position];
  const bool copies = !b.graph.layout(result).matches(order.sizes, order.strides);
  const ValueId written = node.results[position] = copies ? b.new_result(order) : result;
  b.graph.append(std::move(node));
  if (copies)
    b.define("clone", {b.value(written), Expr::of_constant(c10::MemoryFormat::Contiguous)}, result);
}

// One node for each gradient.
void split_gradients(GraphBuilder& b, const Node& node, bool by_channel) {
  const Expr gradient = with_channels_last(b.operand(node, 0));
  const bool is_transposed = is_transposed_convolution(node);
  if (node.results[2] != kNoValue) {
    c10::DimVector others = {0};
    for (int64_t dim = 2; dim < gradient.layout().rank(); ++dim) others.push_back(dim);
    b.define("sum.dim_IntList", {gradient, others}, node.results[2]);
  }
  for (const size_t index : {1, 0}) {
    if (node.results[index] == kNoValue) continue;
    Node one = node;
    one.arguments[0] = gradient.argument();
    if (index == 1 && (is_transposed || by_channel))
      one.arguments[1] = with_channels_last(b.operand(node, 1)).argument();
    if (index == 0 && !is_transposed) one.arguments[2] = b.operand(node, 2).contiguous().argument();
    one.arguments.back().constant = std::vector{index == 0, index == 1, false};
    one.results.assign(3, kNoValue);
    const Layout& layout = b.graph.layout(one.results[index] = node.results[index]);
    append_in_order(b, std::move(one), index,
                    index == 0 ? layout.channels_last() : layout.contiguous());
  }
}

bool convolution(GraphBuilder& b, const Node& node) {
  const std::optional<ConvolutionForm> form = window_geometry(b.graph, node);
  // Pooling alone does not repay two copies.
  if (!form || form->weight == kNoValue || !has_kernel_once_reordered(b.graph, *form)) return false;
  const bool by_channel = is_by_channel(b.graph, *form),
             is_transposed = is_transposed_convolution(node);
  if (node.results.size() > 1) {
    split_gradients(b, node, by_channel);
    return true;
  }
  Node own = node;
  if (by_channel || is_transposed)
    own.arguments[0] = with_channels_last(b.operand(node, 0)).argument();
  if (is_transposed) own.arguments[1] = b.operand(node, 1).contiguous().argument();
  append_in_order(b, std::move(own), 0, b.graph.layout(node.results[0]).channels_last());
  return true;
}

}  // namespace

Rewrite lowering_rule(const OpRow& row) {
  if (row.convolution != nullptr) return convolution;
  if (row.lower == nullptr || row.loop_types == LoopTypes::Lookup) return nullptr;
  return row.attention != nullptr ? attention_without_kernel : by_row;
}

}  // namespace firesteel::cpu
