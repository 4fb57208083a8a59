// What the layout rules of several families share. No operand of such a rule is empty.
#pragma once

#include "graph/graph.h"

namespace firesteel {

// These are rules themselves, for elementwise ops. The result is dense, with its dimensions in the
// order that the operands have them: the first that has an opinion, or else the last.
bool like_operands(const Graph& graph, const Node& node, Layout& result);
bool like_operands_reversed(const Graph& graph, const Node& node, Layout& result);
bool broadcast_contiguous(const Graph& graph, const Node& node, Layout& result);

// These two fill in a rule's result, and return true.
bool contiguous(c10::DimVector sizes, Layout& result);
bool ordered_like(c10::ArrayRef<const Layout*> operands, c10::DimVector sizes, Layout& result);

// False if the sizes do not fit each other.
bool broadcast_into(c10::DimVector& sizes, c10::IntArrayRef other);
// True for no tensor.
bool broadcasts_to(const Layout* layout, const c10::DimVector& sizes);
// Of a conversion that keeps the memory format.
bool like_first(const Graph& graph, const Node& node, Layout& result);

}  // namespace firesteel
