#pragma once

#include "passes/choose_kernels.h"
#include "passes/plan.h"

namespace firesteel {

// Gathers fused nodes into loops, and puts all work in an order that keeps the graph's meaning.
void fuse(Plan& plan, const KernelChoice& choice);

}  // namespace firesteel
