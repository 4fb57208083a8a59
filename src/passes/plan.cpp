#include "passes/plan.h"

namespace firesteel {

c10::SmallVector<ValueId, 8> values_of_kernel(const PlanStep& step) {
  c10::SmallVector<ValueId, 8> values;
  if (const auto* loop = std::get_if<FusedLoop>(&step.work)) {
    for (const auto* streams : {&loop->loads, &loop->stores, &loop->sums}) {
      for (const FusedLoop::Stream& stream : *streams) values.push_back(stream.value);
    }
  } else if (const auto* p = std::get_if<ProductForm>(&step.work)) {
    values = {p->left.value, p->right.value, p->epilogue.bias, p->out.value};
  } else if (const auto* a = std::get_if<AttentionForm>(&step.work)) {
    values = {a->query.value, a->key.value, a->value.value, a->mask.value, a->out.value};
    if (const auto& g = a->gradients)
      values.append({g->out.value, g->query.value, g->key.value, g->value.value});
  } else if (const auto* c = std::get_if<ConvolutionForm>(&step.work)) {
    const EpilogueForm& e = c->epilogue;
    values = {c->input, c->weight, e.bias, e.scale, e.shift, e.residual, c->output};
  } else {
    TORCH_INTERNAL_ASSERT(std::holds_alternative<DispatchedNode>(step.work));
  }
  values.erase(std::remove(values.begin(), values.end(), kNoValue), values.end());
  return values;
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
