#include "passes/usage.h"

#include "ops/effects.h"
#include "ops/op_info.h"

namespace firesteel {

Usage::Usage(const Graph& graph)
    : reads(graph.values.size()),
      last_reader(graph.values.size(), -1),
      last_write(graph.values.size(), -1),
      reachable(graph.values.size()),
      opaque(graph.values.size()) {
  for (int32_t index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const OpInfo& info = op_info(node.op);
    const bool is_unknown = info.op_class == OpClass::Unknown;
    node.for_each_operand([&](ValueId value) {
      ++reads[value];
      last_reader[value] = index;
      if (is_unknown) opaque[graph.storage(value)] = true;
      if (is_exit_mark(node)) reachable[graph.storage(value)] = true;
    });
    if (!is_unknown && !info.updates_statistics && !node.op.schema().is_mutable()) continue;
    for (const ValueId value : effects_of(graph, node).writes)
      last_write[graph.storage(value)] = index;
  }
  for (const ValueId input : graph.inputs) reachable[graph.storage(input)] = true;
  for (const ValueId output : graph.outputs) {
    ++reads[output];
    reachable[graph.storage(output)] = true;
  }
}

std::vector<bool> escaping_values(const Graph& graph) {
  std::vector<bool> escapes(graph.values.size());
  const auto escape = [&](ValueId value) { escapes[value] = true; };
  std::ranges::for_each(graph.outputs, escape);
  for (const Node& node : graph.nodes) {
    if (is_exit_mark(node)) node.for_each_operand(escape);
  }
  return escapes;
}

}  // namespace firesteel
