#include "passes/choose_layouts.h"

#include "ops/convolutions.h"
#include "ops/op_info.h"
#include "passes/usage.h"

namespace firesteel {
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

bool follows_its_operand(const Node& node) {
  const OpInfo& info = op_info(node.op);
  constexpr std::string_view kKeepOrder[] = {
      "batch_norm", "group_norm", "max_pool2d",         "avg_pool2d",
      "pad",        "cat",        "upsample_nearest2d", "upsample_bilinear2d"};
  const bool is_listed = std::ranges::find(kKeepOrder, name_of(node)) != std::end(kKeepOrder);
  return ignores_strides(info) && ((info.pointwise && info.fuse != nullptr) || is_listed);
}

}  // namespace

Graph choose_layouts(Graph graph) {
  const auto has_kernel = [](const Node& node) { return op_info(node.op).convolution != nullptr; };
  if (std::ranges::none_of(graph.nodes, has_kernel)) return graph;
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
        !layout.plain || layout.rank() != 4 || layout.dtype != c10::kFloat || !layout.dense()) {
      continue;
    }
    bool follows = false;
    node.for_each_operand([&](ValueId value) { follows |= moved[value]; });
    moved[result] = is_own_convolution(graph, node) || (follows && follows_its_operand(node));
    if (!moved[result]) continue;
    graph.values[result].reordered = !is_channels_last(layout);
    layout = channels_last(layout);
  }
  return graph;
}

}  // namespace firesteel
