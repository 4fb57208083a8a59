#pragma once

#include "passes/choose_kernels.h"

namespace firesteel {

// Lets products and convolutions take over the nodes around them that nothing else reads: padding
// before, and after it a scale and a shift by channel, a residual and an activation.
void absorb_neighbours(const Graph& graph, KernelChoice& choice);

}  // namespace firesteel
