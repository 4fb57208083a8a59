// What CPython's evaluation loop attends to between instructions: signals and other threads.
#pragma once

#include "python/ref.h"

namespace firesteel {

// Whether a signal waits for this thread to run its handler. It needs no GIL.
bool signal_is_pending(PyThreadState* thread);

// Gives the exception of a handler that raises, or else null.
Ref run_signal_handlers();

// Has CPython raise the exception as if from a signal that has just come.
void raise_later(Ref exception);

// For a call that may run Python of ours or of the standard library, and has the same outcome every
// time. So an error that does not come again was a signal handler's, and is put off.
template <typename Call>
Ref call_despite_signals(const Call& call) {
  Ref result = call();
  if (result) return result;
  Ref first = take_exception();
  result = call();
  if (result || PyErr_Occurred() != as_object(Py_TYPE(first.get()))) raise_later(std::move(first));
  return result;
}

bool has_other_threads();

}  // namespace firesteel
