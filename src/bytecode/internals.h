// Facts about CPython's objects that its stable interface does not give.
#pragma once

#include <cstdint>

#include "bytecode/version.h"
#include "python/ref.h"

namespace firesteel {

// Looks along the MRO, running no code. Borrowed; null if absent.
inline PyObject* find_in_type(PyTypeObject* type, PyObject* name) {
  return _PyType_Lookup(type, name);
}

// A class's own attributes. Borrowed.
inline PyObject* dict_of_type(PyTypeObject* type) {
#if PY_MINOR_VERSION >= 12
  return Ref::steal(PyType_GetDict(type)).get();
#else
  return type->tp_dict;
#endif
}

// Borrowed; None if it has died.
inline PyObject* referent_of(PyObject* weak_reference) {
  PyObject* object = reinterpret_cast<PyWeakReference*>(weak_reference)->wr_object;
  return Py_REFCNT(object) > 0 ? object : Py_None;
}

inline bool has_weak_references(PyObject* object) {
  const Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
  return offset != 0 &&
         *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset) != nullptr;
}

// Where a function keeps its annotations, or the function that computes them.
#if PY_MINOR_VERSION >= 14
inline constexpr int64_t kAnnotationsOffset = offsetof(PyFunctionObject, func_annotate);
#else
inline constexpr int64_t kAnnotationsOffset = offsetof(PyFunctionObject, func_annotations);
#endif

// A code object can carry one pointer of ours. `dispose` must be the same in every call.
void* attachment_of(PyObject* code);
void attach(PyObject* code, void* attachment, void (*dispose)(void*));

// Whether an object that could have a `__dict__` has made one yet.
inline bool has_instance_dict(PyObject* object) {
  PyObject** dict = _PyObject_GetDictPtr(object);
  return dict != nullptr && *dict != nullptr;
}

inline int set_instance_dict(PyObject* object, PyObject* dict) {
#if PY_MINOR_VERSION == 13
  // There the public function leaves the object's inline values in force.
  if (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT) != 0)
    return _PyObject_SetManagedDict(object, dict);
#endif
  return PyObject_GenericSetDict(object, dict, nullptr);
}

inline bool can_have_instance_dict(PyTypeObject* type) { return type->tp_dictoffset != 0; }

// The word that lies `offset` bytes into an object.
inline PyObject*& word_at(PyObject* object, int64_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

// A Python function (default, cache, *args, **kwargs). It gives what a functools.lru_cache holds
// for these arguments, or the default, and leaves the cache's statistics and order alone.
PyObject* peek_cache_function();

// A Python function (iterator), for one over a dict or a set: how many items it has left to give.
// It raises if the iterator will, and leaves it as it is.
PyObject* count_remaining_function();

}  // namespace firesteel
