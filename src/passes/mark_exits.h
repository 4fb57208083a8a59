#pragma once

#include "graph/graph.h"

namespace firesteel {

// Puts a mark before and after each node that has an exit. Later passes may then replace the node
// by several, and they see what the exit keeps as operands of the first mark.
Graph mark_exits(Graph graph);

}  // namespace firesteel
