#include "runtime/executor.h"

#include <ATen/record_function.h>

#include <bit>
#include <chrono>

#include "runtime/cross_check.h"
#include "runtime/op_counts.h"
#include "runtime/workspace.h"

namespace firesteel {

void do_work(const PlanStep& step, Workspace& workspace) {
  const Plan& plan = workspace.plan();
  if (step.reads_sum) workspace.finish_postponed();
  for (const ValueId value : step.allocate) {
    const Layout& layout = plan.graph.layout(value);
    workspace.owned_slot(plan.slots[value]) = target_for(layout.device)->allocate(layout);
  }
  if (const auto* launch = std::get_if<KernelLaunch>(&step.work)) {
    if (!(workspace.drops_results && step.only_feeds_results)) launch->kernel->run(workspace);
  } else {
    run(std::get<DispatchedNode>(step.work), workspace);
  }
  for (const ValueId value : step.modified) {
    if (plan.slots[value] < 0 || workspace.tensor(value).is_inference()) continue;
    workspace.tensor(value).unsafeGetTensorImpl()->bump_version();
  }
}

namespace {

[[gnu::always_inline]] inline void run_step(const PlanStep& step, Workspace& workspace) {
  do_work(step, workspace);
  for (const int32_t slot : step.release) workspace.release(slot);
}

// Times the steps, and shows them to torch's profiler.
void run_observed(Workspace& workspace, Overseer* overseer) {
  const Plan& plan = workspace.plan();
  const std::vector<c10::IValue> no_inputs;
  RECORD_FUNCTION("firesteel::" + plan.graph.name, no_inputs);
  std::vector<float> seconds;
  for (const PlanStep& step : plan.steps) {
    if (overseer != nullptr) overseer->poll();
    at::RecordFunction range(at::RecordScope::FUNCTION);
    // A dispatched op names itself.
    if (range.isActive() && !std::holds_alternative<DispatchedNode>(step.work))
      range.before("firesteel::" + label_of(plan, seconds.size()), &no_inputs);
    const auto start = std::chrono::steady_clock::now();
    run_step(step, workspace);
    seconds.push_back(
        std::chrono::duration<float>(std::chrono::steady_clock::now() - start).count());
  }
  // Never waiting keeps a forked child from waiting for a thread that it does not have.
  const std::unique_lock lock(plan.notes->mutex, std::try_to_lock);
  if (!lock) return;
  std::vector<float>& least = plan.notes->step_seconds;
  for (size_t i = 0; i < least.size(); ++i) seconds[i] = std::min(seconds[i], least[i]);
  least.assign(seconds.begin(), seconds.end());
}

void run_steps(const Plan& plan, std::span<const PlanInput> inputs, std::span<at::Tensor> outputs,
               Overseer* overseer) {
  Workspace workspace(plan, inputs);
  workspace.overseer = overseer;
  // A conductor may capture the run for later ones.
  workspace.drops_results =
      overseer != nullptr && overseer->drops_results && !plan.conductor && !plan.notes->reference;
  for (const auto& [value, constant] : plan.graph.constants)
    workspace.owned_slot(plan.slots[value]) = constant;
  // Threads may lose a count, which only moves the next timed run.
  const uint64_t runs = plan.notes->runs.load(std::memory_order_relaxed) + 1;
  plan.notes->runs.store(runs, std::memory_order_relaxed);
  if (plan.conductor) {
    plan.conductor->run(workspace);
  } else if ((std::has_single_bit(runs) && !workspace.drops_results) ||
             at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION)) {
    run_observed(workspace, overseer);
  } else {
    for (const PlanStep& step : plan.steps) {
      if (overseer != nullptr) overseer->poll();
      run_step(step, workspace);
    }
  }
  workspace.finish_postponed();
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = workspace.tensor(plan.graph.outputs[i]);
  count_ops(plan.fused_ops - workspace.unfused_ops, plan.dispatched_ops + workspace.unfused_ops);
}

}  // namespace

void run_plan(const Plan& plan, std::span<const PlanInput> inputs, std::span<at::Tensor> outputs,
              Overseer* overseer) {
  const std::optional<Graph>& reference = plan.notes->reference;
  if (!reference) return run_steps(plan, inputs, outputs, overseer);
  const CrossCheck check(*reference, inputs);
  run_steps(plan, inputs, outputs, overseer);
  check.compare(outputs);
}

}  // namespace firesteel
