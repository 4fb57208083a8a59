#pragma once

#include "plan/choose_kernels.h"

namespace firesteel {

// Lets products and convolutions take over the nodes around them that nothing else reads: padding
// before, and after it as many elementwise nodes as the target accepts in the epilogue.
void absorb_neighbours(const Graph& graph, KernelChoice& choice);

}  // namespace firesteel
