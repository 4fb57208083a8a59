#include "ops/forms.h"

#include "ops/form_builder.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

// Whether a kernel of ours could write the node's one result.
bool has_writable_result(const Graph& graph, const Node& node) {
  if (node.taped || node.results.size() != 1 || node.results[0] == kNoValue) return false;
  const ValueId result = node.results[0];
  const Layout& layout = graph.layout(result);
  if (!layout.plain || layout.numel() == 0) return false;
  if (node.op.schema().is_mutable()) {
    for (int64_t dim = 0; dim < layout.rank(); ++dim) {
      if (layout.strides[dim] == 0 && layout.sizes[dim] > 1) return false;
    }
    return result == node.arguments[0].value();
  }
  const GraphValue& value = graph.values[result];
  return value.storage == result && value.producer >= 0 && &graph.nodes[value.producer] == &node &&
         layout.offset == 0 && layout.dense();
}

}  // namespace

std::optional<kernels::Element> element_of(c10::ScalarType dtype) {
  using enum kernels::Element;
  constexpr std::pair<c10::ScalarType, kernels::Element> kElements[] = {
      {c10::kFloat, Float32}, {c10::kDouble, Float64}, {c10::kBFloat16, BFloat16},
      {c10::kBool, Bool},     {c10::kByte, UInt8},     {c10::kInt, Int32},
      {c10::kLong, Int64}};
  for (const auto& [known, element] : kElements) {
    if (known == dtype) return element;
  }
  return std::nullopt;
}

c10::DimVector broadcast_strides(const Layout& layout, c10::IntArrayRef sizes) {
  c10::DimVector strides(sizes.size(), 0);
  const int64_t missing = std::ssize(sizes) - layout.rank();
  for (int64_t dim = std::max<int64_t>(0, -missing); dim < layout.rank(); ++dim) {
    if (layout.sizes[dim] != 1) strides[dim + missing] = layout.strides[dim];
  }
  return strides;
}

std::optional<c10::DimVector> kept_sizes(const Graph& graph, const Node& node) {
  c10::DimVector sizes = graph.layout(node.arguments[0].value()).sizes;
  const Argument* argument = find_argument(node, "dim");
  if (argument != nullptr && argument->kind != Argument::Kind::Constant) return std::nullopt;
  const c10::IValue dim = argument == nullptr ? c10::IValue() : argument->constant;
  if (!dim.isNone() && !dim.isInt() && !dim.isIntList()) return std::nullopt;
  c10::DimVector dims = dim.isIntList() ? dim.toDimVector() : c10::DimVector();
  if (dim.isInt()) dims.push_back(dim.toInt());
  if (dims.empty() || sizes.empty()) std::ranges::fill(sizes, 1);
  for (size_t i = 0; i < dims.size() && !sizes.empty(); ++i)
    sizes[c10::maybe_wrap_dim(dims[i], std::ssize(sizes))] = 1;
  return sizes;
}

std::optional<FusedForm> fused_form(const Graph& graph, const Node& node) {
  const auto rule = op_info(node.op).fuse;
  if (rule == nullptr || !has_writable_result(graph, node)) return std::nullopt;
  // Steps never raise.
  if (const auto raises = op_info(node.op).raises_if; raises != nullptr && raises(graph, node))
    return std::nullopt;
  // ATen computes an in-place op in the promoted type, and rounds only at the end.
  bool wider_operand = false;
  node.for_each_operand([&](ValueId value) {
    wider_operand |= !graph.values[value].is_number && graph.layout(value).dtype == c10::kDouble;
  });
  if (wider_operand && graph.layout(node.results[0]).dtype != c10::kDouble &&
      node.op.schema().is_mutable())
    return std::nullopt;
  FormBuilder builder(graph, node);
  return rule(builder) ? std::move(builder).finish() : std::nullopt;
}

std::optional<ProductForm> product_form(const Graph& graph, const Node& node) {
  const auto rule = op_info(node.op).product;
  const bool fits =
      rule != nullptr && !node.op.schema().is_mutable() && has_writable_result(graph, node);
  return fits ? rule(graph, node) : std::nullopt;
}

std::optional<ConvolutionForm> convolution_form(const Graph& graph, const Node& node) {
  const auto rule = op_info(node.op).convolution;
  return rule != nullptr && !node.taped ? rule(graph, node) : std::nullopt;
}

std::optional<AttentionForm> attention_form(const Graph& graph, const Node& node) {
  const auto rule = op_info(node.op).attention;
  const bool fits =
      rule != nullptr && (node.results.size() > 1 || has_writable_result(graph, node));
  return fits ? rule(graph, node) : std::nullopt;
}

}  // namespace firesteel
