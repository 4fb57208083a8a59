// Passes that replace single nodes by the rules in the op tables.
#pragma once

#include "graph/graph.h"

namespace firesteel {

// Before differentiation: brings out masks, statistics and indices that derivatives read.
Graph expose(Graph graph);

// After it: restates ops as ones that fuse.
Graph lower(Graph graph);

// The one floating dtype of a node whose tensors are all plain and not empty; else Undefined.
c10::ScalarType working_dtype(const Graph& graph, const Node& node);

}  // namespace firesteel
