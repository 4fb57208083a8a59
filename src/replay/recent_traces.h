// Lets a callable that is compiled anew at each step go on with the trace of its predecessor.
#pragma once

#include "trace/trace.h"

namespace firesteel {

// A new trace, or one that nothing else uses any more. Any trace is right for any target, because
// its checks assume nothing.
std::shared_ptr<Trace> trace_for(PyObject* target, const Options& options);

void forget_recent_traces();

}  // namespace firesteel
