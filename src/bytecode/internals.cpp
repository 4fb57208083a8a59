#include "bytecode/internals.h"

#include <vector>

namespace firesteel {
namespace {

#if PY_MINOR_VERSION >= 12
constexpr auto request_code_slot = PyUnstable_Eval_RequestCodeExtraIndex;
constexpr auto read_code_slot = PyUnstable_Code_GetExtra;
constexpr auto write_code_slot = PyUnstable_Code_SetExtra;
#else
constexpr auto request_code_slot = _PyEval_RequestCodeExtraIndex;
constexpr auto read_code_slot = _PyCode_GetExtra;
constexpr auto write_code_slot = _PyCode_SetExtra;
#endif

Py_ssize_t code_slot = -1;

// The leading members of two structs that _functools keeps to itself.
struct CacheLink {
  PyObject header;
  void *previous, *next;
  Py_hash_t hash;
  PyObject *key, *result;
};

struct Cache {
  CacheLink root;
  void* implementation;
  int typed;
  PyObject* entries;
  Py_ssize_t hits;
  PyObject* function;
  Py_ssize_t capacity;  // Negative without a bound; then the entries are the results themselves.
  Py_ssize_t misses;
  PyObject* keyword_marker;
};

PyObject* peek_cache(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count,
                     PyObject* keywords) {
  const auto* cache = reinterpret_cast<const Cache*>(arguments[1]);
  std::vector<PyObject*> parts(arguments + 2, arguments + count);
  const std::span<PyObject* const> names = tuple_items(keywords);
  if (!names.empty()) parts.push_back(cache->keyword_marker);
  for (size_t i = 0; i < names.size(); ++i)
    parts.insert(parts.end(), {names[i], arguments[count + i]});
  for (Py_ssize_t i = 2; cache->typed != 0 && i < count + std::ssize(names); ++i) {
    parts.push_back(as_object(Py_TYPE(arguments[i])));
  }

  Ref key;
  if (parts.size() == 1 && (PyUnicode_CheckExact(parts[0]) || PyLong_CheckExact(parts[0]))) {
    key = Ref::borrow(parts[0]);
  } else {
    key = Ref::steal(PyTuple_New(std::ssize(parts)));
    if (!key) return nullptr;
    for (size_t i = 0; i < parts.size(); ++i) PyTuple_SET_ITEM(key.get(), i, Py_NewRef(parts[i]));
  }
  const Ref entry = Ref::borrow(PyDict_GetItemWithError(cache->entries, key.get()));
  if (!entry) return PyErr_Occurred() != nullptr ? nullptr : Py_NewRef(arguments[0]);
  return Py_NewRef(cache->capacity < 0 ? entry.get()
                                       : reinterpret_cast<CacheLink*>(entry.get())->result);
}

PyObject* count_remaining(PyObject* /*self*/, PyObject* iterator) {
  const Ref recipe = Ref::steal(PyObject_CallMethodNoArgs(iterator, "__reduce__"_id));
  if (!recipe) return nullptr;
  return PyLong_FromSsize_t(Py_SIZE(tuple_items(tuple_items(recipe.get())[1])[0]));
}

}  // namespace

PyObject* count_remaining_function() {
  static PyMethodDef definition = {"count_remaining", count_remaining, METH_O};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

void* attachment_of(PyObject* code) {
  void* attachment = nullptr;
  if (code_slot >= 0) checked(read_code_slot(code, code_slot, &attachment));
  return attachment;
}

void attach(PyObject* code, void* attachment, void (*dispose)(void*)) {
  if (code_slot < 0) code_slot = request_code_slot(dispose);
  checked(write_code_slot(code, code_slot, attachment));
}

PyObject* peek_cache_function() {
  static PyMethodDef definition = {"peek_cache", _PyCFunction_CAST(peek_cache),
                                   METH_FASTCALL | METH_KEYWORDS};
  static PyObject* const function = PyCFunction_New(&definition, nullptr);
  return function;
}

}  // namespace firesteel
