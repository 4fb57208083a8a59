#pragma once

#include "graph/graph.h"
#include "recorder/graph_recorder.h"

namespace firesteel {

// Where a varying number of a call reached the dispatcher.
struct NumberLink {
  const GraphRecorder::Number* number;
  int32_t argument;
  int32_t item;     // Within a list, or -1.
  bool is_operand;  // So it decides no layout.
};

// Empty unless the place of every varying number is certain.
std::optional<std::vector<NumberLink>> link_numbers(const GraphRecorder::Call& call,
                                                    const Node& node);

}  // namespace firesteel
