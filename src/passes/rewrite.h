// Replaces single nodes by others.
#pragma once

#include "ops/op_info.h"

namespace firesteel {

// `rule_for` gives null for a node that stays. A rule is tried only where there is a working dtype.
Graph rewrite(Graph graph, c10::function_ref<Rewrite(const Graph&, const Node&)> rule_for);

// The floating dtype of a node's result, if its tensors are readable, not empty and on one device,
// and if its rules know what to do with any other floating dtype among them; else Undefined.
c10::ScalarType working_dtype(const Graph& graph, const Node& node);

}  // namespace firesteel
