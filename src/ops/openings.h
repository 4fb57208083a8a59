// Composite ops that ATen restates in the same way on the CPU and on CUDA, so that derivatives can
// read their statistics and indices.
#pragma once

#include "ops/graph_builder.h"
#include "ops/op_info.h"

namespace firesteel {

// Null for any other op.
Rewrite common_opening_of(std::string_view op);

// Restates `batch_norm` as the op that also gives its statistics, which have that dtype.
void open_batch_norm(GraphBuilder& b, const Node& node, c10::ScalarType statistics);

}  // namespace firesteel
