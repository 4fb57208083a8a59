#pragma once

#include <optional>

#include "graph/graph.h"

namespace firesteel {

// For a graph that ends with a `gradients_op`: by result, whether a plan would compute it. Empty if
// there could be no plan.
std::optional<std::vector<bool>> computed_gradients(Graph graph);

}  // namespace firesteel
