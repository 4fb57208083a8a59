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
    values = {a->query.value,  a->key.value,      a->value.value,  a->mask.value,    a->out.value,
              a->by_out.value, a->by_query.value, a->by_key.value, a->by_value.value};
  } else if (const auto* c = std::get_if<ConvolutionForm>(&step.work)) {
    const EpilogueForm& e = c->epilogue;
    values = {c->input, c->weight, e.bias, e.scale, e.shift, e.residual, c->output};
  }
  values.erase(std::remove(values.begin(), values.end(), kNoValue), values.end());
  return values;
}

}  // namespace firesteel
