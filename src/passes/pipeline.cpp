#include "passes/choose_kernels.h"
#include "passes/choose_layouts.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/differentiate.h"
#include "passes/fold_constants.h"
#include "passes/fuse.h"
#include "passes/outline.h"
#include "passes/plan.h"
#include "passes/plan_memory.h"
#include "passes/rewrite.h"

namespace firesteel {

Plan make_plan(Graph graph, Direction direction) {
  verify(graph);
  graph = remove_dead_code(std::move(graph));
  // A backward graph repeats cheap work on purpose, and takes its layouts from the forward one.
  if (direction == Direction::Forward) {
    graph = merge_common_subexpressions(std::move(graph));
    if (!graph.backend) graph = choose_layouts(std::move(graph));
  }
  const char* phase = direction == Direction::Backward                 ? "backward"
                      : std::ranges::any_of(graph.nodes, &Node::taped) ? "forward"
                                                                       : "inference";
  graph = differentiate(std::move(graph));
  if (graph.backend) {
    graph = outline(remove_dead_code(std::move(graph)), phase);
  } else {
    graph = fold_constants(std::move(graph));
    // Only now, because the two passes above cannot see through the writes that this brings in.
    graph = remove_dead_code(lower(std::move(graph)));
  }
  Plan plan;
  plan.graph = std::move(graph);
  const KernelChoice choice = choose_kernels(plan.graph);
  plan.steps = fuse(plan.graph, choice);
  // Last, because lifetimes are counted in steps.
  plan_memory(plan, choice);
  plan.steps.shrink_to_fit();
  return plan;
}

}  // namespace firesteel
