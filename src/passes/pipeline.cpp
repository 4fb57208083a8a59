#include "passes/choose_kernels.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"
#include "passes/fuse.h"
#include "passes/plan.h"
#include "passes/plan_memory.h"
#include "passes/rewrite.h"

namespace firesteel {

Plan make_plan(Graph graph) {
  verify(graph);
  Plan plan;
  graph = remove_dead_code(std::move(graph));
  graph = differentiate(std::move(graph));
  // After differentiation, which could not see through the writes that this brings in.
  graph = lower(std::move(graph));
  plan.graph = remove_dead_code(std::move(graph));
  const KernelChoice choice = choose_kernels(plan.graph);
  plan.steps = fuse(plan.graph, choice);
  // Last, because lifetimes are counted in steps.
  plan_memory(plan, choice);
  return plan;
}

}  // namespace firesteel
