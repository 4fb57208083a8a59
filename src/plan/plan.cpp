#include "plan/plan.h"

namespace firesteel {

int64_t Plan::arena_bytes() const {
  int64_t bytes = 0;
  for (const Arena& arena : arenas) bytes += arena.bytes;
  return bytes;
}

void drop_fused_nodes(Plan& plan) {
  std::vector<Node> kept;
  for (GraphValue& value : plan.graph.values) {
    if (value.producer >= 0) value.producer = INT32_MAX;
  }
  for (PlanStep& step : plan.steps) {
    auto* dispatched = std::get_if<DispatchedNode>(&step.work);
    if (dispatched == nullptr) continue;
    kept.push_back(std::move(plan.graph.nodes[dispatched->node]));
    dispatched->node = static_cast<int32_t>(kept.size() - 1);
  }
  plan.graph.nodes.clear();
  plan.graph.nodes.shrink_to_fit();
  for (Node& node : kept) plan.graph.append(std::move(node));
  plan.graph.values.shrink_to_fit();
}

}  // namespace firesteel
