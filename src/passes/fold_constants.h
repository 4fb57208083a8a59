#pragma once

#include "graph/graph.h"

namespace firesteel {

// Computes now the small tensors that depend on no input, such as masks and position tables. What a
// loop can make as it goes, such as zeros, is left to it.
Graph fold_constants(Graph graph, HasKernels has_kernels);

}  // namespace firesteel
