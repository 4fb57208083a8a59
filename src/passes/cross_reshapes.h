#pragma once

#include "graph/graph.h"

namespace firesteel {

// Loops fuse only over the same sizes, and models fold their batch into rows around each product.
// This moves casts and sums of columns across such a reshape, to the side where the other loop is.
Graph cross_reshapes(Graph graph, HasKernels has_kernels);

}  // namespace firesteel
