#pragma once

#include "graph/graph.h"

namespace firesteel {

// Restates the `_foreach` ops of optimizers as ops on single tensors. A run of them is turned
// round, so that all the work on one parameter comes together, and becomes one loop.
Graph unzip_lists(Graph graph, HasKernels has_kernels);

}  // namespace firesteel
