#pragma once

#include "autodiff/build_backward.h"
#include "plan/plan.h"

namespace firesteel {

struct CompiledBackward {
  BackwardRequest request;
  Backward backward;
  std::optional<Plan> plan;  // It has taken the graph. Without one, each node is dispatched.
};

}  // namespace firesteel
