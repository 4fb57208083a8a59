#pragma once

#include "passes/group.h"
#include "passes/plan.h"

namespace firesteel {

// Orders and tiles a group's domain, and gives its steps their kernels and their scratch memory.
// Every definition that the group still lists is stored.
FusedLoop build_loop(const Graph& graph, Group group);

}  // namespace firesteel
