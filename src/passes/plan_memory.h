#pragma once

#include "passes/choose_kernels.h"
#include "passes/plan.h"

namespace firesteel {

// Gives each value its place. What only our kernels touch shares one arena; the rest are tensors,
// allocated just before their first step and released after their last.
void plan_memory(Plan& plan, const KernelChoice& choice);

}  // namespace firesteel
