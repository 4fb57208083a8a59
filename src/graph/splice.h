#pragma once

#include <span>

#include "graph/graph.h"

namespace firesteel {

// Appends the nodes of `part`, with these values for its inputs, and gives its outputs. Without
// `shares_sites`, the new values stand at the graph's present site.
std::vector<ValueId> splice(Graph& graph, const Graph& part, std::span<const ValueId> inputs,
                            bool shares_sites);

}  // namespace firesteel
