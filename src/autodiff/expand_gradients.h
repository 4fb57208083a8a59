#pragma once

#include <stdexcept>

#include "graph/graph.h"

namespace firesteel {

// A node on the way from a result to its leaves has no rule, or a write comes between.
struct CannotExpand : std::domain_error {
  CannotExpand() : std::domain_error("a gradient that is taken inside has no backward graph") {}
};

struct Expansion {
  // By value, but for the last ones: a backward has freed what its node saved.
  std::vector<bool> spent;
  // Of the last gradients that were taken: their values, and where the nodes after them start.
  std::vector<ValueId> gradients;
  size_t end = 0;
  std::vector<ValueId> unreached;  // Results that no gradient leads to. Nothing defines them.
};

bool takes_gradients(const Graph& graph);

// Puts a backward graph in the place of each `gradients_op`, and takes off the tape what nothing
// else will differentiate. Composite ops have been opened.
Expansion expand_gradients(Graph& graph, HasKernels has_kernels, HasKernels queues_kernels);

}  // namespace firesteel
