#include "bytecode/internals.h"
#include "policy/policy.h"
#include "report/spelling.h"

namespace firesteel {
namespace {

std::string short_name(PyTypeObject* type) {
  const std::string_view name = type->tp_name;
  return std::string(name.substr(name.rfind('.') + 1));
}

}  // namespace

std::string spell_value(PyObject* object) {
  if (object == nullptr) return "missing";
  if (PyType_Check(object)) return short_name(as_type(object));
  if (PyCode_Check(object)) {
    const auto* code = reinterpret_cast<PyCodeObject*>(object);
    return "<code of " + std::string(text_of(code->co_qualname)) + ", line " +
           std::to_string(code->co_firstlineno) + ">";
  }
  if (PyFunction_Check(object) || PyCFunction_Check(object) || owner_of(object) != nullptr)
    return name_of(object);
  if (PyType_IsSubtype(Py_TYPE(object), as_type("enum:Enum"_object)) != 0) {
    const Ref name = Ref::steal(PyObject_GenericGetAttr(object, "_name_"_id));
    if (name && PyUnicode_Check(name.get()))
      return short_name(Py_TYPE(object)) + "." + std::string(text_of(name.get()));
  }
  const Ref text = Ref::steal(is_value_type(Py_TYPE(object)) ? PyObject_Repr(object) : nullptr);
  PyErr_Clear();
  if (!text) return "<a " + short_name(Py_TYPE(object)) + ">";
  constexpr Py_ssize_t kLongest = 80;
  return std::string(text_of(checked(PyUnicode_Substring(text.get(), 0, kLongest)).get())) +
         (PyUnicode_GET_LENGTH(text.get()) > kLongest ? "..." : "");
}

std::string spell_expected(const Check& guard) {
  PyObject* expected = expected_by(guard);
  return expected == Py_None && guard.object != Py_None ? "<what no longer exists>"
                                                        : spell_value(expected);
}

PyObject* expected_by(const Check& guard) {
  using enum Check::Kind;
  const bool is_weak = guard.kind == LoadWeak || guard.kind == TypeIsWeak || guard.kind == IsWeak;
  return is_weak ? referent_of(guard.object) : guard.object;
}

}  // namespace firesteel
