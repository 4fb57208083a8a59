#pragma once

#include "autodiff/rule_reads.h"

namespace firesteel {

// Turns in-place ops into ones with a new result, where nothing can tell: the
// target was made in the graph, has no views, and is not saved by eager.
// It has to know what each node's rule reads, and gives that back, by node.
std::vector<std::optional<RuleReads>> functionalize(Graph& graph, HasKernels has_kernels);

}  // namespace firesteel
