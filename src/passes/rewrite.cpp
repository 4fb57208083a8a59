#include "passes/rewrite.h"

#include "ops/graph_builder.h"

namespace firesteel {

Graph rewrite(Graph graph, c10::function_ref<Rewrite(const Graph&, const Node&)> rule_for) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return rule_for(graph, node); }))
    return graph;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const Rewrite rule = rule_for(graph, node);
    if (rule != nullptr && working_dtype(graph, node) != c10::ScalarType::Undefined) {
      graph.stand_at(graph, node);
      GraphBuilder builder(graph, *graph.result_layout(node), node.taped);
      if (rule(builder, node)) continue;
    }
    graph.append(std::move(node));
  }
  return graph;
}

c10::ScalarType working_dtype(const Graph& graph, const Node& node) {
  constexpr auto kNone = c10::ScalarType::Undefined;
  const Layout* result = graph.result_layout(node);
  if (result == nullptr) return kNone;
  bool fits = c10::isFloatingType(result->dtype) && result->is_readable() && result->numel() > 0;
  // A cache starts out as an empty tensor, which `cat` skips.
  const bool skips_empty =
      op_info(node.op).lower != nullptr && node.arguments[0].kind == Argument::Kind::TensorList;
  // In place, the result would not have the promoted dtype.
  const OpInfo& info = op_info(node.op);
  const auto mixes = [&](c10::ScalarType dtype) {
    if (!c10::isFloatingType(dtype) || node.op.schema().is_mutable()) return false;
    // A wider one has no dimensions, and ATen uses it as a number, without narrowing it.
    const bool is_narrower = c10::elementSize(dtype) < c10::elementSize(result->dtype);
    return info.precision != Precision::OfResult || (info.pointwise && is_narrower);
  };
  node.for_each_operand([&](ValueId id) {
    const GraphValue& value = graph.values[id];
    if (value.is_number || (skips_empty && value.layout.numel() == 0 && !value.requires_grad))
      return;
    fits &= suits_form(graph, id, result->device) &&
            (value.layout.dtype == result->dtype || mixes(value.layout.dtype) ||
             c10::isIntegralType(value.layout.dtype, /*includeBool=*/true));
  });
  return fits ? result->dtype : kNone;
}

}  // namespace firesteel
