#include "runtime/executor.h"

#include <ATen/EmptyTensor.h>

#include "runtime/workspace.h"

namespace firesteel {

void run_plan(const Plan& plan, std::span<const PlanInput> inputs, std::span<at::Tensor> outputs,
              Interrupter* interrupter) {
  Workspace workspace(plan, inputs);
  for (const auto& [value, constant] : plan.graph.constants)
    workspace.owned_slot(plan.slots[value]) = constant;
  for (const PlanStep& step : plan.steps) {
    if (interrupter != nullptr) interrupter->poll();
    for (const ValueId value : step.allocate) {
      const Layout& layout = plan.graph.layout(value);
      workspace.owned_slot(plan.slots[value]) =
          at::detail::empty_strided_cpu(layout.sizes, layout.strides, layout.dtype);
    }
    std::visit([&](const auto& work) { run(work, workspace); }, step.work);
    for (const ValueId value : step.modified) {
      if (plan.slots[value] < 0 || workspace.tensor(value).is_inference()) continue;
      workspace.tensor(value).unsafeGetTensorImpl()->bump_version();
    }
    for (const int32_t slot : step.release) workspace.release(slot);
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = workspace.tensor(plan.graph.outputs[i]);
}

}  // namespace firesteel
