// Facts about CPython's objects that its stable interface does not give.
#pragma once

#include <cstdint>

#include "python/ref.h"

namespace firesteel {

// Two equal versions other than 0 mean the same dict, or type, with the same contents.
inline uint64_t dict_version(PyObject* dict) {
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
}
inline uint64_t type_version(PyObject* type) { return as_type(type)->tp_version_tag; }

// Looks along the MRO, running no code. Borrowed; null if absent.
inline PyObject* find_in_type(PyTypeObject* type, PyObject* name) {
  return _PyType_Lookup(type, name);
}

// Whether an object that could have a `__dict__` has made one yet.
inline bool has_instance_dict(PyObject* object) {
  PyObject** dict = _PyObject_GetDictPtr(object);
  return dict != nullptr && *dict != nullptr;
}

inline bool can_have_instance_dict(PyTypeObject* type) { return type->tp_dictoffset != 0; }

// The word that lies `offset` bytes into an object.
inline PyObject* word_at(PyObject* object, int64_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

// A Python function (default, cache, *args, **kwargs). It gives what a functools.lru_cache holds
// for these arguments, or the default, and leaves the cache's statistics and order alone.
PyObject* peek_cache_function();

}  // namespace firesteel
