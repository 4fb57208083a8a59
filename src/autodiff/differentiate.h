#pragma once

#include "graph/graph.h"

namespace firesteel {

// Takes the nodes that have derivative rules off torch's tape, so that they can be fused. They are
// cut into regions, and a node after each region joins it to autograd. The rest stay taped.
// On a device that `queues_kernels`, each costs a launch, and fewer count for more than memory.
// `spent` is as in Expansion.
Graph differentiate(Graph graph, const std::vector<bool>& spent, HasKernels has_kernels,
                    HasKernels queues_kernels);

}  // namespace firesteel
