#pragma once

#include "plan/choose_kernels.h"
#include "plan/plan.h"

namespace firesteel {

// Gathers the nodes that have loop forms into loops, and puts all work in an order that keeps the
// graph's meaning.
void fuse(Plan& plan, const KernelChoice& choice);

}  // namespace firesteel
