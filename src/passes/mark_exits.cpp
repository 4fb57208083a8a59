#include "passes/mark_exits.h"

#include "ops/op_info.h"

namespace firesteel {

Graph mark_exits(Graph graph) {
  const std::vector<std::vector<ValueId>> exits = std::exchange(graph.exits, {});
  const auto mark = [&](int32_t exit) {
    Argument kept = {Argument::Kind::TensorList};
    if (exit >= 0) kept.values.assign(exits[exit].begin(), exits[exit].end());
    graph.append({exit_mark_op(), {std::move(kept), Argument::of_constant(exit)}});
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    const int32_t exit = std::exchange(node.exit, -1);
    if (exit >= 0) mark(exit);
    graph.append(std::move(node));
    if (exit >= 0) mark(-1);
  }
  return graph;
}

}  // namespace firesteel
