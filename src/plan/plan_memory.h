#pragma once

#include "plan/choose_kernels.h"
#include "plan/plan.h"

namespace firesteel {

// Gives each value its place. What only our kernels touch shares one arena on each device; the rest
// are tensors, allocated just before their first step and released after their last.
void plan_memory(Plan& plan, const KernelChoice& choice);

}  // namespace firesteel
