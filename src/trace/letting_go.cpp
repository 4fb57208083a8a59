#include "trace/letting_go.h"

#include "bridge/tensor_guard.h"
#include "bytecode/internals.h"

namespace firesteel {
namespace {

struct Search {
  Remains found;
  int depth_left = 5;
  int visits_left = 64;
};

// These outlive their users, and lead to everything.
bool is_part_of_the_program(PyObject* object) {
  return PyType_Check(object) || PyModule_Check(object) || PyCFunction_Check(object) ||
         PyCode_Check(object);
}

// Answers as a `visitproc` does: anything but 0 ends the search.
int visit(PyObject* object, void* state) {
  Search& search = *static_cast<Search*>(state);
  if (--search.visits_left < 0) return 1;
  if (!PyObject_IS_GC(object) || is_part_of_the_program(object)) return 0;
  if (PyFunction_Check(object)) {
    // Not its globals, nor the weak references that traces have to it.
    for (PyObject* part : {PyFunction_GET_CLOSURE(object), PyFunction_GET_DEFAULTS(object)}) {
      if (part != nullptr && visit(part, state) != 0) return 1;
    }
    return 0;
  }
  search.found.is_noticed = has_finalizer(Py_TYPE(object)) || has_weak_references(object);
  if (search.found.is_noticed) return 1;
  if (is_graph_tensor(object)) {
    search.found.tensor_bytes += bytes_of(object);
    return 0;
  }
  const int stop = --search.depth_left > 0 ? Py_TYPE(object)->tp_traverse(object, visit, state) : 0;
  ++search.depth_left;
  return stop;
}

}  // namespace

Remains remains_of(PyObject* object) {
  Search search;
  if (object != nullptr) visit(object, &search);
  return search.found;
}

bool has_finalizer(PyTypeObject* type) {
  return type->tp_finalize != nullptr &&
         (!is_tensor_class(type) || find_in_type(type, "__del__"_id) != nullptr);
}

}  // namespace firesteel
