#pragma once

#include "graph/graph.h"

namespace firesteel {

// Drops nodes that do nothing, and nodes whose results nobody reads and that have no effect.
Graph remove_dead_code(Graph graph);

}  // namespace firesteel
