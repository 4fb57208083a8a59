#pragma once

#include <span>

#include "graph/graph.h"

namespace firesteel {

// Smaller gradients gain more from sharing their updates' launches.
inline constexpr int64_t kFewestBytesToHasten = 1 << 18;

// Moves the nodes that use up one large gradient, such as an optimizer's for its parameter, to the
// first place where they can run. Then the gradients never all exist at once. The backward that
// gives them ends before the node `start`.
Graph hasten_updates(Graph graph, std::span<const ValueId> gradients, size_t start);

}  // namespace firesteel
