#pragma once

#include "graph/graph.h"

namespace firesteel {

// Puts channels last in the results of our convolutions and in what is computed from them, wherever
// no view and nothing outside the graph can see the strides.
Graph choose_layouts(Graph graph);

}  // namespace firesteel
