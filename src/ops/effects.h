// What running one node does besides giving its results.
#pragma once

#include <cmath>

#include "graph/graph.h"

namespace firesteel {

struct Effects {
  c10::SmallVector<ValueId, 2> writes;
  bool draws_random = false;
  bool may_raise = false;     // Although it once succeeded on operands of the same layouts.
  bool irreversible = false;  // Running it twice shows outside the graph.

  [[nodiscard]] bool removable() const { return writes.empty() && !may_raise && !irreversible; }
};

// Needs only the node's arguments, so it can be asked before the op runs.
Effects effects_of(const Graph& graph, const Node& node);

// Whether running it twice would show, even if the random state were put back in between.
bool shows_without_draws(const Graph& graph, const Node& node);

// Whether another of the node's operands may share the memory of `written`.
bool overlaps_another_operand(const Graph& graph, const Node& node, ValueId written);

// The values of a changing number that no op refuses for a node's dtypes.
struct NumberRange {
  double low = -INFINITY, high = INFINITY;
  bool beyond_finite = true;  // Infinities and NaN.

  [[nodiscard]] bool holds(double number) const {
    return std::isfinite(number) ? low <= number && number <= high : beyond_finite;
  }
  void narrow_to(const NumberRange& other);
};
NumberRange number_range(const Graph& graph, const Node& node);

// Whether the layouts of the operands are taken to decide those of the results, and stay as they
// are. For an op without a row, each run verifies this.
bool has_static_results(const Graph& graph, const Node& node);

// Whether a result may lie in pinned host memory, which no new tensor of ours would.
bool may_pin(const Node& node);

// Whether the node only describes other layouts of its first operand's memory.
bool is_view(const Graph& graph, const Node& node);

}  // namespace firesteel
