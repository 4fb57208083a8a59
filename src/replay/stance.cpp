#include "replay/stance.h"

#include "python/ref.h"

namespace firesteel {

// Each new stance is a new object. Nobody has set one before Dynamo is imported.
Stance current_stance() {
  static PyObject* globals = nullptr;
  if (globals == nullptr) {
    PyObject* module = PyDict_GetItem(PyImport_GetModuleDict(), "torch._dynamo.eval_frame"_id);
    if (module == nullptr || !PyModule_Check(module)) return Stance::Default;
    globals = Py_NewRef(PyModule_GetDict(module));
  }
  static Ref& last = *new Ref();
  static Stance meaning = Stance::Default;
  PyObject* stance = PyDict_GetItem(globals, "_stance"_id);
  if (stance == nullptr || stance == last.get()) return meaning;
  const Ref text = checked(PyObject_GetAttr(stance, "stance"_id));
  const std::string_view name = PyUnicode_Check(text.get()) ? text_of(text.get()) : "";
  meaning = name == "force_eager"          ? Stance::ForceEager
            : name == "eager_on_recompile" ? Stance::EagerOnRecompile
            : name == "fail_on_recompile"  ? Stance::FailOnRecompile
                                           : Stance::Default;
  last = Ref::borrow(stance);
  return meaning;
}

}  // namespace firesteel
