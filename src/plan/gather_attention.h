#pragma once

#include "passes/usage.h"
#include "plan/choose_kernels.h"

namespace firesteel {

// Makes one attention form of an `attend_op` node, the product of its queries and keys, and the
// elementwise nodes between them. Changes nothing if the scores are needed elsewhere too, or if the
// target declines.
void gather_attention(const Graph& graph, const Usage& usage, int32_t index, KernelChoice& choice);

}  // namespace firesteel
