// Graphs as Python data. python/firesteel/_graphs.py has the classes.
#pragma once

#include "graph/call_out.h"
#include "python/ref.h"

namespace firesteel {

Ref export_graph(const Graph& graph, std::span<const int32_t> nodes,
                 std::span<const ValueId> inputs, std::span<const ValueId> outputs);

}  // namespace firesteel
