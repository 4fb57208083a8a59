#pragma once

#include "replay/compiled_function.h"

namespace firesteel {

// Makes the class `Compiled(original, options)`, which calls and binds like a function.
Ref make_compiled_type();

// Throws a TypeError for any other object.
CompiledFunction& function_of(PyObject* compiled);

// (weak reference to a compiled function or None, callback, *arguments, **keywords)
PyObject* call_back(PyObject* module, PyObject* const* arguments, Py_ssize_t count,
                    PyObject* keywords);
// The first of those, for the function whose real call this thread is in.
PyObject* calling_function(PyObject* module, PyObject* unused);

// Runs `body`, and turns a C++ exception into a Python error and a null result.
template <typename Body>
PyObject* at_boundary(const Body& body) noexcept {
  try {
    return body().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_SystemError, "firesteel has a bug: %s", error.what());
  }
}

}  // namespace firesteel
