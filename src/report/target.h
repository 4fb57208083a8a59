// What users call a compiled callable and its parameters. python/firesteel/_targets.py knows.
#pragma once

#include "python/building.h"
#include "trace/notes.h"

namespace firesteel {

inline std::string title_of(PyObject* target) {
  return std::string(text_of(construct("firesteel._targets:title_of"_object, target).get()));
}

inline Site definition_of(PyObject* target) {
  const Ref code = construct("firesteel._targets:code_of"_object, target);
  if (!PyCode_Check(code.get())) return {};
  return {code, reinterpret_cast<PyCodeObject*>(code.get())->co_firstlineno};
}

// The first is the name of the callable itself.
inline std::vector<std::string> parameter_names(PyObject* target) {
  const Ref names = construct("firesteel._targets:parameter_names"_object, target);
  std::vector<std::string> parameters;
  for (PyObject* name : tuple_items(names.get())) parameters.emplace_back(text_of(name));
  return parameters;
}

}  // namespace firesteel
