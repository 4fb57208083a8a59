#include "passes/rewrite.h"

#include "ops/graph_builder.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

using Rule = bool (*)(GraphBuilder&, const Node&);

Graph rewrite(Graph graph, Rule OpInfo::* field, bool taped) {
  const auto rule_for = [&](const Node& node) {
    return node.taped == taped && !node.op.schema().is_mutable() ? op_info(node.op).*field
                                                                 : nullptr;
  };
  if (std::ranges::none_of(graph.nodes, rule_for)) return graph;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const Rule rule = rule_for(node)) {
      graph.stand_at(graph, node);
      GraphBuilder builder(graph, taped);
      builder.dtype = working_dtype(graph, node);
      const bool fits = builder.dtype == c10::kFloat || builder.dtype == c10::kDouble;
      if (fits && rule(builder, node)) continue;
    }
    graph.append(std::move(node));
  }
  return graph;
}

}  // namespace

Graph expose(Graph graph) { return rewrite(std::move(graph), &OpInfo::expose, true); }

Graph lower(Graph graph) { return rewrite(std::move(graph), &OpInfo::lower, false); }

c10::ScalarType working_dtype(const Graph& graph, const Node& node) {
  constexpr auto kNone = c10::ScalarType::Undefined;
  const auto first = std::ranges::find_if(node.results, [](ValueId id) { return id != kNoValue; });
  if (first == node.results.end()) return kNone;
  const ValueId result = *first;
  const c10::ScalarType dtype = graph.layout(result).dtype;
  bool fits = c10::isFloatingType(dtype);
  const auto check = [&](ValueId id) {
    if (graph.values[id].is_number) return;
    const Layout& layout = graph.layout(id);
    fits &= layout.plain && layout.numel() > 0 &&
            (layout.dtype == dtype || c10::isIntegralType(layout.dtype, /*includeBool=*/true));
  };
  // A cache starts out as an empty tensor, which `cat` skips.
  const bool skips_empty =
      op_info(node.op).lower != nullptr && node.arguments[0].kind == Argument::Kind::TensorList;
  node.for_each_operand([&](ValueId id) {
    if (!skips_empty || graph.layout(id).numel() > 0 || graph.values[id].requires_grad) check(id);
  });
  check(result);
  return fits ? dtype : kNone;
}

}  // namespace firesteel
