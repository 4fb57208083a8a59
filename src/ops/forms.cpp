#include "ops/forms.h"

#include "ops/loop_builder.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

// Whether a kernel could write the node's one result.
bool has_writable_result(const Graph& graph, const Node& node) {
  if (node.taped || node.results.size() != 1 || node.results[0] == kNoValue) return false;
  const ValueId result = node.results[0];
  const Layout& layout = graph.layout(result);
  if (!layout.is_readable() || layout.numel() == 0) return false;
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

bool may_be_loop(const Graph& graph, const Node& node, const OpInfo& info) {
  // A loop never raises.
  if (!has_writable_result(graph, node) ||
      (info.raises_if != nullptr && info.raises_if(graph, node)))
    return false;
  // ATen computes an in-place op in the promoted type, and rounds only at the end.
  bool wider_operand = false;
  node.for_each_operand([&](ValueId value) {
    wider_operand |= !graph.values[value].is_number && graph.layout(value).dtype == c10::kDouble;
  });
  return !wider_operand || graph.layout(node.results[0]).dtype == c10::kDouble ||
         !node.op.schema().is_mutable();
}

Values with_those_of(const Formula& formula, Values values) {
  formula.for_each_value([&](ValueId value) { values.push_back(value); });
  values.erase(std::remove(values.begin(), values.end(), kNoValue), values.end());
  return values;
}

}  // namespace

MatrixView MatrixView::of(const Graph& graph, ValueId value, c10::IntArrayRef batch) {
  c10::DimVector sizes(batch);
  sizes.append({1, 1});
  c10::DimVector strides = graph.layout(value).broadcast_strides(sizes);
  const int64_t column_stride = strides.pop_back_val();
  const int64_t row_stride = strides.pop_back_val();
  return {value, graph.layout(value).dtype, row_stride, column_stride, std::move(strides)};
}

bool suits_form(const Graph& graph, ValueId value, c10::Device device) {
  if (value == kNoValue) return false;
  const Layout& layout = graph.layout(value);
  return layout.is_readable() && layout.device == device && layout.numel() > 0;
}

std::optional<Form> find_form(const Graph& graph, const Node& node,
                              c10::function_ref<bool(const Form&)> is_wanted) {
  const OpInfo& info = op_info(node.op);
  const auto if_wanted = [&](auto found) -> std::optional<Form> {
    std::optional<Form> form = std::move(found);
    if (form && !is_wanted(*form)) form.reset();
    return form;
  };
  if (info.loop != nullptr) {
    if (!may_be_loop(graph, node, info)) return std::nullopt;
    auto form = if_wanted(loop_by_rule(graph, node, info.loop));
    if (form || info.second_loop == nullptr) return form;
    return if_wanted(loop_by_rule(graph, node, info.second_loop));
  }
  if (node.taped || node.op.schema().is_mutable()) return std::nullopt;
  if (info.convolution != nullptr) return if_wanted(info.convolution(graph, node));
  if (info.product != nullptr && has_writable_result(graph, node))
    return if_wanted(info.product(graph, node));
  if (info.rows != nullptr && has_writable_result(graph, node))
    return if_wanted(info.rows(graph, node));
  if (info.resample != nullptr && has_writable_result(graph, node))
    return if_wanted(info.resample(graph, node));
  if (info.attention != nullptr && (node.results.size() > 1 || has_writable_result(graph, node)))
    return if_wanted(info.attention(graph, node));
  return std::nullopt;
}

Values values_of(const ProductForm& form) {
  return with_those_of(form.epilogue,
                       {form.left.value, form.right.value, form.out.value, form.scales});
}

Values values_of(const AttentionForm& form) {
  Values values = {form.query.value, form.key.value, form.value.value, form.out.value};
  if (form.seen != kNoValue) values.push_back(form.seen);
  if (const auto& g = form.gradients)
    values.append({g->out.value, g->query.value, g->key.value, g->value.value});
  return with_those_of(form.scores, std::move(values));
}

Values values_of(const ConvolutionForm& form) {
  return with_those_of(form.epilogue, {form.input, form.weight, form.bias, form.output});
}

Values values_of(const RowsForm& form) {
  Values values = {form.out};
  form.node->for_each_operand([&](ValueId value) { values.push_back(value); });
  return values;
}

}  // namespace firesteel
