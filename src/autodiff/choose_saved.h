#pragma once

#include <span>

#include "autodiff/region.h"
#include "autodiff/rule_reads.h"
#include "passes/usage.h"

namespace firesteel {

// What differentiation has found out about a graph.
struct Tape {
  std::vector<std::optional<RuleReads>> reads;  // By node.
  std::vector<int32_t> region_of;               // By node; -1 for none.
  Usage usage;
  HasKernels has_kernels, queues_kernels;
};

// Fills in what the region saves. A value that its rules read is computed again where that keeps
// less memory, but only from values that the program cannot write without eager noticing too.
void choose_saved(Region& region, const Tape& tape);

}  // namespace firesteel
