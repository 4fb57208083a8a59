// Lets a callable that is compiled again and again go on with the trace of its predecessor.
#pragma once

#include "trace/trace.h"

namespace firesteel {

// A new trace, one that nothing uses any more, or one of the very same original. Any trace is right
// for any original, because its checks assume nothing.
std::shared_ptr<Trace> trace_for(PyObject* original, const Options& options);

void forget_recent_traces();

}  // namespace firesteel
