#pragma once

#include <array>
#include <optional>

#include "graph/graph.h"

namespace firesteel {

// Nodes in other dtypes stay on torch's tape.
inline constexpr std::array kDifferentiatedDtypes = {c10::kFloat, c10::kBFloat16, c10::kHalf,
                                                     c10::kDouble};

// What a node's derivative needs of the forward run.
struct RuleReads {
  c10::SmallVector<ValueId, 3> values;
  // Those among them of which eager saves only a view, and those that it does not save itself.
  c10::SmallVector<ValueId, 1> viewed, unsaved;
  bool eager_saves = false;  // Also true for a Python number that eager wraps and saves.
};

// Whether autograd gives a result of the node a history.
bool is_differentiable(const Graph& graph, const Node& node);

// Found by a dry run of the rule. Empty if there is none that covers the node.
std::optional<RuleReads> rule_reads(const Graph& graph, const Node& node, HasKernels has_kernels);

}  // namespace firesteel
