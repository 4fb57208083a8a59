// What a graph needs to call Python, from any thread and with or without the GIL.
#pragma once

#include <torch/csrc/Exceptions.h>

#include "graph/call_out.h"
#include "python/ref.h"

namespace firesteel {

// An error that the interpreter would not meet again if it did the work itself.
struct CallOutFailed : python_error {};

// Takes Python's error along, as the exception that torch's autograd passes on.
template <typename Error>
[[noreturn]] void throw_from_call_out() {
  Error error;
  error.persist();
  throw std::move(error);
}

// A reference in a graph, which autograd may be the last to hold.
class GraphRef {
 public:
  explicit GraphRef(Ref object = {}) : object_(std::move(object)) {}
  ~GraphRef() {
    if (Py_IsInitialized() == 0) {
      object_.release();
    } else if (object_) {
      const PyGILState_STATE state = PyGILState_Ensure();
      object_ = {};
      PyGILState_Release(state);
    }
  }
  GraphRef(const GraphRef&) = delete;
  GraphRef& operator=(const GraphRef&) = delete;

  [[nodiscard]] PyObject* get() const { return object_.get(); }
  void set(Ref object) { object_ = std::move(object); }

 private:
  Ref object_;
};

}  // namespace firesteel
