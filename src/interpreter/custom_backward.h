// The backward of a custom autograd function, as a graph that derivatives can take in.
//
// It is recorded when its forward is, in a trial on a gradient of zeros. The trial applies no
// effect, and is refused if it has any. Its checks on Python state are kept, and run again when the
// real backward does, because only then does eager read that state.
#pragma once

#include "trace/trace.h"

namespace firesteel {

// For the real arguments of the prelude's `fuse_backward`. Null if the backward does more than
// compute, or if what it reads has changed before.
Ref learn_backward(Trace& trace, std::span<const Ref> arguments);

// (learned backward): whether the Python state that it reads is as it was.
PyObject* backward_holds_function();

// (result, inputs, saved), which is `with_derivative_op`.
Ref function_with_derivative(PyObject* backward);

}  // namespace firesteel
