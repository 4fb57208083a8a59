#pragma once

#include "graph/graph.h"

namespace firesteel {

// A result that is a view of a view of a new tensor becomes one view of that tensor. Each of the
// others would cost a dispatch.
Graph shorten_views(Graph graph);

}  // namespace firesteel
