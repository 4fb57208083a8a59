// What CPython's evaluation loop attends to between instructions: signals and other threads.
#pragma once

#include "python/ref.h"

namespace firesteel {

// Whether a signal waits for this thread to run its handler. It needs no GIL.
bool signal_is_pending(PyThreadState* thread);

// Gives the exception of a handler that raises, or else null.
Ref run_signal_handlers();

bool has_other_threads();

}  // namespace firesteel
