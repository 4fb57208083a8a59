#pragma once

#include "python/ref.h"

namespace firesteel {

// Adds the functions that switch on logs, dumps, cross-checks and injected faults.
void add_diagnostics(PyObject* module);

}  // namespace firesteel
