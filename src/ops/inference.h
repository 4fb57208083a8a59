// The layouts of a node's results, for operands that the node has never run on.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace firesteel {

struct InferredResult {
  Layout layout;               // Its dtype is Undefined for an undefined tensor.
  ValueId view_of = kNoValue;  // The operand whose memory it shares.
  bool is_operand = false;     // It is `view_of` itself.
};
using InferredResults = c10::SmallVector<InferredResult, 1>;

// From the op's own rule, which is quick. Empty if it has none that applies.
std::optional<InferredResults> infer_by_rule(const Graph& graph, const Node& node,
                                             c10::ScalarType dtype, c10::Device device);

// From running the op on zeros, which nothing outside can notice. Empty if it raises or warns.
// An accelerator would notice, so the meta device stands in for it.
std::optional<InferredResults> infer_by_trial(const Graph& graph, const Node& node);

// Whether a trial runs the node's own kernel. The meta device need not give another's strides.
bool has_exact_trial(const Graph& graph, const Node& node);

}  // namespace firesteel
