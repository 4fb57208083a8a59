// Autograd's ops, as Python functions that a recording can call. This header needs none of torch's.
#pragma once

#include "python/ref.h"

namespace firesteel {

// (outputs, seeds, inputs, retain_graph, create_graph), of which the first three are tuples.
PyObject* gradients_function();
// (tensor). It raises if anything but Python holds that.
PyObject* leaf_function();
// (*tensors): whether each is a leaf whose gradient no hook sees, and that takes it in its own
// dtype.
PyObject* are_plain_leaves_function();

// Has a backward run on this thread while it lives, whatever its device.
class BackwardOnThisThread {
 public:
  BackwardOnThisThread();
  ~BackwardOnThisThread();
  BackwardOnThisThread(const BackwardOnThisThread&) = delete;
  BackwardOnThisThread& operator=(const BackwardOnThisThread&) = delete;

 private:
  bool had_threads_;
};

}  // namespace firesteel
