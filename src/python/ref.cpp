#include "python/ref.h"

#include <unistd.h>

namespace firesteel {
namespace {

struct ParkWhenUnwound {
  ParkWhenUnwound() = default;
  ParkWhenUnwound(const ParkWhenUnwound&) = delete;
  ParkWhenUnwound& operator=(const ParkWhenUnwound&) = delete;
  ~ParkWhenUnwound() {
    while (!has_returned && Py_IsInitialized() == 0) pause();
  }
  bool has_returned = false;
};

}  // namespace

Ref call_python(PyObject* callable, PyObject* const* arguments, size_t positional,
                PyObject* keywords) {
  ParkWhenUnwound parking;
  PyObject* result = PyObject_Vectorcall(callable, arguments, positional, keywords);
  parking.has_returned = true;
  return Ref::steal(result);
}

void take_gil(PyThreadState* thread) {
  ParkWhenUnwound parking;
  PyEval_RestoreThread(thread);
  parking.has_returned = true;
}

PyObject* find_object(std::string_view path) {
  const size_t colon = std::min(path.find(':'), path.size());
  const Ref module_name = make_string(path.substr(0, colon));
  Ref found = Ref::steal(PyImport_GetModule(module_name.get()));
  if (!found) found = checked(PyImport_Import(module_name.get()));
  for (size_t start = colon + 1; start < path.size();) {
    const size_t end = std::min(path.find('.', start), path.size());
    found =
        checked(PyObject_GetAttr(found.get(), make_string(path.substr(start, end - start)).get()));
    start = end + 1;
  }
  return found.release();
}

PyObject* find_optional_object(std::string_view path) {
  try {
    return find_object(path);
  } catch (const PythonError&) {
    if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw;
    PyErr_Clear();
    return nullptr;
  }
}

std::string_view text_of(PyObject* string) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(string, &size);
  if (text == nullptr) {
    PyErr_Clear();
    return "?";
  }
  return {text, static_cast<size_t>(size)};
}

Ref make_string(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

Ref make_tuple(PyTypeObject* type, std::vector<Ref> items) {
  const Py_ssize_t size = std::ssize(items);
  Ref tuple = checked(type == &PyTuple_Type ? PyTuple_New(size) : type->tp_alloc(type, size));
  for (Py_ssize_t i = 0; i < size; ++i) PyTuple_SET_ITEM(tuple.get(), i, items[i].release());
  return tuple;
}

Ref take_exception() {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const Ref owned_type = Ref::steal(type), owned_traceback = Ref::steal(traceback);
  PyException_SetTraceback(value, traceback != nullptr ? traceback : Py_None);
  return Ref::steal(value);
}

void restore_exception(Ref exception) {
  PyObject* value = exception.release();
  PyErr_Restore(Py_NewRef(Py_TYPE(value)), value, PyException_GetTraceback(value));
}

}  // namespace firesteel
