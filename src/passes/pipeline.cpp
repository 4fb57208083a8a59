#include "passes/choose_kernels.h"
#include "passes/dead_code.h"
#include "passes/fuse.h"
#include "passes/plan.h"
#include "passes/plan_memory.h"

namespace firesteel {

Plan make_plan(Graph graph) {
  verify(graph);
  Plan plan;
  plan.graph = remove_dead_code(std::move(graph));
  const KernelChoice choice = choose_kernels(plan.graph);
  plan.steps = fuse(plan.graph, choice);
  // Last, because lifetimes are counted in steps.
  plan_memory(plan, choice);
  return plan;
}

}  // namespace firesteel
