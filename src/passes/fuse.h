#pragma once

#include "passes/choose_kernels.h"
#include "passes/plan.h"

namespace firesteel {

// Gathers fused nodes into loops, and puts all work in an order that keeps the graph's meaning.
std::vector<PlanStep> fuse(const Graph& graph, const KernelChoice& choice);

}  // namespace firesteel
