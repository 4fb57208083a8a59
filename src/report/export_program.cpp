#include <c10/util/strides.h>
#include <torch/csrc/DynamicTypes.h>

#include <unordered_set>

#include "graph/call_out.h"
#include "plan/compiled_backward.h"
#include "python/building.h"
#include "report/export.h"

namespace firesteel {
namespace {

std::shared_ptr<const Region> region_of(const Plan& plan, const PlanStep& step) {
  const Node* node = plan.dispatched_by(step);
  return node == nullptr ? nullptr : node->region;
}

Ref export_value(const Graph& graph, ValueId value) {
  if (value == kNoValue) return {};
  const Layout& layout = graph.layout(value);
  return tuple_of(graph.storage(value), Ref::borrow(torch::getTHPDtype(layout.dtype)),
                  graph.values[value].is_number ? Ref() : list_of(layout.sizes));
}

int64_t bytes_of(const Graph& graph, const Values& values) {
  int64_t bytes = 0;
  for (const ValueId value : values) {
    const Layout& layout = graph.layout(value);
    if (layout.is_readable())
      bytes += std::min(layout.numel(), layout.span()) * layout.item_bytes();
  }
  return bytes;
}

// What stays allocated for backward only because of these regions.
int64_t saved_bytes(const Plan& plan) {
  std::unordered_set<ValueId> storages;
  int64_t bytes = 0;
  for (const PlanStep& step : plan.steps) {
    const auto region = region_of(plan, step);
    if (!region) continue;
    const Graph& graph = *region->forward;
    for (const ValueId value : region->saved) {
      const Layout& layout = graph.layout(graph.storage(value));
      if (!graph.is_external(value) && storages.insert(graph.storage(value)).second)
        bytes += layout.numel() * layout.item_bytes();
    }
  }
  return bytes;
}

// The one that has run most, or else the one that an ordinary backward would need.
std::shared_ptr<const Plan> backward_of(const Region& region) {
  std::shared_ptr<const Plan> found;
  {
    const std::scoped_lock lock(region.mutex);
    for (const auto& backward : region.backwards) {
      const std::optional<Plan>& plan = backward->plan;
      if (plan && (!found || plan->notes->runs > found->notes->runs)) found = {backward, &*plan};
    }
  }
  if (found) return found;
  const BackwardRequest request = {
      {{region.root, c10::contiguous_strides(region.forward->layout(region.root).sizes)}},
      std::vector(region.inputs.size(), true)};
  return std::make_shared<const Plan>(
      make_plan(build_backward(region, request).graph, Direction::Backward));
}

Ref export_plan(const Plan& plan, const char* phase, bool sizes_change) {
  const Graph& graph = plan.graph;
  std::vector<float> seconds;
  {
    const std::scoped_lock lock(plan.notes->mutex);
    seconds = plan.notes->step_seconds;
  }
  std::vector<int32_t> shown;
  for (int32_t index = 0; index < std::ssize(plan.steps); ++index) {
    const Node* node = plan.dispatched_by(plan.steps[index]);
    if (node == nullptr || !is_exit_mark(*node)) shown.push_back(index);
  }
  const auto export_step = [&](int32_t index) {
    const PlanStep& step = plan.steps[index];
    Values used, results;
    const CallOut* callee = nullptr;
    if (const Node* node = plan.dispatched_by(step)) {
      node->for_each_operand([&](ValueId value) { used.push_back(value); });
      callee = CallOut::of(*node);
      std::ranges::copy_if(node->results, std::back_inserter(results),
                           [](ValueId v) { return v != kNoValue; });
    } else {
      used = std::get<KernelLaunch>(step.work).values;
    }
    const auto storage = [&](ValueId value) { return graph.storage(value); };
    const auto export_op = [&](const PlanNotes::Op& op) {
      return tuple_of(callee != nullptr ? callee->name() : *op.name, export_value(graph, op.result),
                      op.result == kNoValue ? 0 : graph.values[op.result].site);
    };
    return dict_of("kind", kind_of(plan, step), "ops", list_of(ops_of_step(plan, index), export_op),
                   "uses", list_of(used, storage), "gives", list_of(results, storage), "bytes",
                   bytes_of(graph, used) + bytes_of(graph, results), "seconds",
                   seconds.empty() ? Ref() : to_python(seconds[index]));
  };
  const auto export_values = [&](const std::vector<ValueId>& values) {
    return list_of(values, [&](ValueId value) { return export_value(graph, value); });
  };
  return dict_of("name", graph.name, "phase", phase, "sizes_change", sizes_change, "inputs",
                 export_values(graph.inputs), "outputs", export_values(graph.outputs), "steps",
                 list_of(shown, export_step), "arena_bytes", plan.arena_bytes(), "saved_bytes",
                 saved_bytes(plan), "runs", plan.notes->runs.load(), "status", status_of(plan),
                 "passes", list_of(plan.notes->pass_seconds, [](const auto& pass) {
                   return tuple_of(pass.first, pass.second);
                 }));
}

}  // namespace

Ref export_program(const Program& program) {
  const std::shared_ptr<const Plan> plan = program.plan();
  std::vector<Ref> graphs(1);
  bool is_taped = std::ranges::any_of(plan->graph.nodes, &Node::taped);
  for (const PlanStep& step : plan->steps) {
    const auto region = region_of(*plan, step);
    // A spent one has saved nothing, since its backward is among the steps.
    if (!region || region->is_spent) continue;
    is_taped = true;
    graphs.insert(graphs.begin() + 1,
                  export_plan(*backward_of(*region), "backward", program.sizes_change()));
  }
  graphs[0] = export_plan(*plan, is_taped ? "forward" : "inference", program.sizes_change());
  return list_of(graphs);
}

}  // namespace firesteel
