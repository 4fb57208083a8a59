#pragma once

#include "graph/graph.h"

namespace firesteel {

// Replaces each run of nodes that the graph's back end can take by one call of that back end.
Graph outline(Graph graph, const char* phase);

}  // namespace firesteel
