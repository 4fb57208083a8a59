#include "passes/shorten_views.h"

#include "ops/effects.h"
#include "ops/op_info.h"

namespace firesteel {
namespace {

// These give one view with all of its operand's elements, which autograd knows to be a view.
bool only_rearranges(const Graph& graph, const Node& node) {
  constexpr std::array<std::string_view, 8> kNames = {
      "view", "reshape", "flatten", "permute", "transpose", "t", "squeeze", "unsqueeze"};
  return std::ranges::count(kNames, name_of(node)) > 0 && is_view(graph, node) &&
         !op_info(node.op).foreign && node.results[0] != node.arguments[0].value() &&
         graph.layout(node.results[0]).dtype == graph.layout(node.arguments[0])->dtype;
}

}  // namespace

Graph shorten_views(Graph graph) {
  for (const ValueId output : graph.outputs) {
    const ValueId base = graph.storage(output);
    const GraphValue& result = graph.values[output];
    if (result.is_number || base == output || graph.is_external(output) || result.requires_grad ||
        !result.layout.is_readable() || result.layout.numel() == 0)
      continue;
    Node& last = graph.nodes[result.producer];
    int length = 0;
    ValueId value = output;
    for (; value != base; ++length) {
      const Node& node = graph.nodes[graph.values[value].producer];
      if (!only_rearranges(graph, node) || node.taped || node.grad_enabled != last.grad_enabled)
        break;
      value = node.arguments[0].value();
    }
    if (value != base || length < 2) continue;
    last.op = find_op("firesteel::rearranged");
    last.arguments = {Argument::of_value(base),
                      Argument::of_constant(c10::IntArrayRef(result.layout.sizes)),
                      Argument::of_constant(c10::IntArrayRef(result.layout.strides))};
  }
  return graph;
}

}  // namespace firesteel
