// The CPU's changes to a graph, as `Target` describes them.
#pragma once

#include "ops/op_info.h"

namespace firesteel::cpu {

// In the results of our convolutions and in what is computed from them, wherever no view and
// nothing outside the graph can see the strides.
Graph put_channels_last(Graph graph);

Rewrite opening_rule(std::string_view op);
Rewrite lowering_rule(const OpRow& row);

bool unroll_recurrence(GraphBuilder& b, const Node& node);

}  // namespace firesteel::cpu
