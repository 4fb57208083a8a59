#include <sstream>

#include "passes/plan.h"

namespace firesteel {

std::string to_string(const Plan& plan) {
  std::ostringstream out;
  out << to_string(plan.graph) << "plan, with an arena of " << plan.arena_bytes << " bytes:\n";
  for (const PlanStep& step : plan.steps) {
    if (const auto* dispatched = std::get_if<DispatchedNode>(&step.work)) {
      out << "  dispatch " << plan.graph.nodes[dispatched->node].op.operator_name();
    } else if (const auto* loop = std::get_if<FusedLoop>(&step.work)) {
      out << "  loop";
      for (const auto& instruction : loop->instructions)
        out << ' ' << kernels::info(instruction.kind).name;
      out << " ->";
      for (const auto& store : loop->stores) out << " %" << store.value;
    } else if (const auto* product = std::get_if<ProductForm>(&step.work)) {
      out << "  product " << product->m << 'x' << product->k << 'x' << product->n << " -> %"
          << product->out.value;
    } else {
      out << "  attention -> %" << std::get<AttentionForm>(step.work).out.value;
    }
    out << '\n';
  }
  return out.str();
}

}  // namespace firesteel
