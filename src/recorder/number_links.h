#pragma once

#include "graph/graph.h"
#include "recorder/graph_recorder.h"

namespace firesteel {

// The argument at which each varying number of a call reached the dispatcher, if that is certain
// and no number can decide a layout.
std::optional<std::vector<Argument*>> find_number_slots(const GraphRecorder::Call& call,
                                                        std::span<Node> nodes);

}  // namespace firesteel
