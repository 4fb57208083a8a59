#pragma once

#include "graph/call_out.h"
#include "recorder/graph_recorder.h"

namespace firesteel {

// What makes the same call again on other tensors. The present ones are added to `tensors`.
c10::intrusive_ptr<CallOut> make_collective(const GraphRecorder::Call& call,
                                            std::vector<at::Tensor>& tensors);

}  // namespace firesteel
