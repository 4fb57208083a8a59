#include "cpu/halves.h"
#include "cpu/kernels.h"
#include "cpu/rewrites.h"
#include "passes/usage.h"

namespace firesteel::cpu {
namespace {

bool ignores_strides(const OpInfo& info) {
  return (info.op_class == OpClass::Total || info.op_class == OpClass::Checked) && !info.seeded;
}

// Such as `einsum`, where it only permutes: the strides of a view follow those of its base.
bool gives_view(const Graph& graph, const Node& node) {
  return !node.op.schema().is_mutable() && std::ranges::any_of(node.results, [&](ValueId result) {
    if (result == kNoValue) return false;
    const int32_t producer = graph.values[result].producer;
    return graph.storage(result) != result || producer < 0 || &graph.nodes[producer] != &node ||
           !graph.layout(result).dense();
  });
}

bool follows_its_operand(const OpInfo& info) { return ignores_strides(info) && info.keeps_order; }

bool is_own_convolution(const Graph& graph, const Node& node) {
  const FormRule<ConvolutionForm> rule = op_info(node.op).convolution;
  const std::optional<ConvolutionForm> form = rule == nullptr ? std::nullopt : rule(graph, node);
  return form && form->weight != kNoValue && has_kernel_once_reordered(graph, *form);
}

}  // namespace

Graph put_channels_last(Graph graph) {
  const auto has_windows = [](const Node& node) { return op_info(node.op).convolution != nullptr; };
  if (std::ranges::none_of(graph.nodes, has_windows)) return graph;
  std::vector<bool> pinned = escaping_values(graph), moved(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!ignores_strides(op_info(node.op)) || gives_view(graph, node))
      node.for_each_operand([&](ValueId value) { pinned[value] = true; });
  }
  for (const Node& node : graph.nodes) {
    if (node.results.size() != 1 || node.results[0] == kNoValue || node.op.schema().is_mutable())
      continue;
    const ValueId result = node.results[0];
    Layout& layout = graph.values[result].layout;
    if (pinned[result] || graph.storage(result) != result || graph.is_external(result) ||
        !suits_form(graph, result, c10::kCPU) || layout.rank() < 3 ||
        !computes_in_float32(layout.dtype) || !layout.dense()) {
      continue;
    }
    bool follows = false;
    node.for_each_operand([&](ValueId value) {
      follows |= moved[value] && graph.layout(value).rank() == layout.rank();
    });
    moved[result] =
        is_own_convolution(graph, node) || (follows && follows_its_operand(op_info(node.op)));
    if (!moved[result]) continue;
    graph.values[result].reordered = !layout.is_channels_last();
    layout.strides = layout.channels_last().strides;
  }
  return graph;
}

}  // namespace firesteel::cpu
