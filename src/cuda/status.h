#pragma once

#include "plan/plan.h"

namespace firesteel::cuda {

// Empty if kernels may be generated for the graph.
std::string why_no_kernels(const Graph& graph);

// Which tier serves the plan, and why no higher one does.
std::string tier_of(const Plan& plan);

}  // namespace firesteel::cuda
