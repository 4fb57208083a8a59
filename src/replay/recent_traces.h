// Lets a callable that is compiled anew at each step go on with the trace of its predecessor.
#pragma once

#include "trace/trace.h"

namespace firesteel {

// A new trace, one that nothing uses any more, or one of the very same target. Any trace is right
// for any target, because its checks assume nothing.
std::shared_ptr<Trace> trace_for(PyObject* target, const Options& options);

void forget_recent_traces();

}  // namespace firesteel
