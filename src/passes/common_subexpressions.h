#pragma once

#include "graph/graph.h"

namespace firesteel {

// Drops a node that repeats an earlier one, where no write and no caller can tell the two apart.
Graph merge_common_subexpressions(Graph graph);

}  // namespace firesteel
