#include "passes/dead_code.h"

#include "ops/effects.h"
#include "ops/op_info.h"

namespace firesteel {

Graph remove_dead_code(Graph graph) {
  std::vector<bool> read(graph.values.size()), kept(graph.nodes.size());
  for (const ValueId output : graph.outputs) read[output] = true;
  for (auto index = static_cast<int32_t>(graph.nodes.size()) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    const bool wanted = std::ranges::any_of(node.results, [&](ValueId result) {
      return result != kNoValue && graph.values[result].producer == index && read[result];
    });
    kept[index] = wanted || op_info(node.op).fills_cache ||
                  !(is_view(graph, node) || effects_of(graph, node).removable());
    if (kept[index]) node.for_each_operand([&](ValueId value) { read[value] = true; });
  }

  std::vector<Node> nodes;
  for (int32_t index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId result : graph.nodes[index].results) {
      if (result == kNoValue || graph.values[result].producer != index) continue;
      graph.values[result].producer = kept[index] ? static_cast<int32_t>(nodes.size()) : INT32_MAX;
    }
    if (kept[index]) nodes.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(nodes);
  return graph;
}

}  // namespace firesteel
