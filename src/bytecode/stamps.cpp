#include "bytecode/stamps.h"

#include "python/ref.h"

namespace firesteel {

#if PY_MINOR_VERSION >= 13
namespace {

int count_change(PyDict_WatchEvent /*event*/, PyObject* dict, PyObject* /*key*/,
                 PyObject* /*value*/) {
  ++dict_version(dict);
  return 0;
}

// Negative if other libraries have taken all watchers.
int watcher() {
  static const int id = PyDict_AddWatcher(count_change);
  if (id < 0) PyErr_Clear();
  return id;
}

// Early releases of 3.13 tell no watcher of a write to an instance's attribute.
bool sees_attributes() {
  const Ref type = checked(PyObject_CallFunction(as_object(&PyType_Type), "s(){}", "Trial"));
  const Ref instance = checked(PyObject_CallNoArgs(type.get()));
  checked(PyObject_SetAttr(instance.get(), "value"_id, Py_False));
  const Ref dict = checked(PyObject_GenericGetDict(instance.get(), nullptr));
  checked(PyDict_Watch(watcher(), dict.get()));
  const uint64_t before = dict_version(dict.get());
  checked(PyObject_SetAttr(instance.get(), "value"_id, Py_True));
  return dict_version(dict.get()) != before;
}

}  // namespace

Stamp stamp_dict(PyObject* dict) {
  if (watcher() < 0) return {};
  static const bool sees_all = sees_attributes();
  if (!sees_all && reinterpret_cast<PyDictObject*>(dict)->ma_values != nullptr) return {};
  checked(PyDict_Watch(watcher(), dict));
  return {dict, dict_version(dict)};
}
#else
Stamp stamp_dict(PyObject* dict) { return {dict, dict_version(dict)}; }
#endif

}  // namespace firesteel
