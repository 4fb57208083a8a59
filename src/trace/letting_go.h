// What it would show if the last reference to an object went. A segment holds its references until
// it ends, so it has to end wherever that matters.
#pragma once

#include "python/ref.h"

namespace firesteel {

struct Remains {
  bool is_noticed = false;  // By a finalizer or a weak reference.
  size_t tensor_bytes = 0;
};

// Of the object, which may be null, and of the first things that it holds.
Remains remains_of(PyObject* object);

bool has_finalizer(PyTypeObject* type);

}  // namespace firesteel
