// What users call a compiled callable and its parameters. python/firesteel/_originals.py knows.
#pragma once

#include "trace/notes.h"

namespace firesteel {

// Null if the callable is too odd to be asked. That must not cost the program its call.
inline Ref ask_about(PyObject* original, PyObject* question) {
  Ref answer = Ref::steal(PyObject_CallOneArg(question, original));
  if (!answer && PyErr_ExceptionMatches(PyExc_Exception) == 0) throw PythonError();
  PyErr_Clear();
  return answer;
}

inline std::string title_of(PyObject* original) {
  const Ref title = ask_about(original, "firesteel._originals:title_of"_object);
  return title ? std::string(text_of(title.get())) : Py_TYPE(original)->tp_name;
}

inline Site definition_of(PyObject* original) {
  const Ref code = ask_about(original, "firesteel._originals:code_of"_object);
  if (!code || !PyCode_Check(code.get())) return {};
  return {code, reinterpret_cast<PyCodeObject*>(code.get())->co_firstlineno};
}

// The first is the name of the callable itself.
inline std::vector<std::string> parameter_names(PyObject* original) {
  const Ref names = ask_about(original, "firesteel._originals:parameter_names"_object);
  std::vector<std::string> parameters;
  for (PyObject* name : tuple_items(names.get())) parameters.emplace_back(text_of(name));
  return parameters;
}

}  // namespace firesteel
