// Python data from C++ data.
#pragma once

#include <concepts>

#include "python/ref.h"

namespace firesteel {

// Null becomes None.
inline Ref to_python(Ref object) { return object ? std::move(object) : Ref::borrow(Py_None); }
inline Ref to_python(PyObject* object) { return to_python(Ref::borrow(object)); }
inline Ref to_python(std::string_view text) { return make_string(text); }
inline Ref to_python(const char* text) {
  return text == nullptr ? Ref::borrow(Py_None) : make_string(text);
}
inline Ref to_python(bool truth) { return Ref::borrow(truth ? Py_True : Py_False); }
inline Ref to_python(std::integral auto number) {
  return checked(PyLong_FromLongLong(static_cast<int64_t>(number)));
}
inline Ref to_python(std::floating_point auto number) {
  return checked(PyFloat_FromDouble(number));
}

template <typename Items, typename Convert>
Ref list_of(const Items& items, Convert convert) {
  Ref list = checked(PyList_New(0));
  for (const auto& item : items) checked(PyList_Append(list.get(), to_python(convert(item)).get()));
  return list;
}

template <typename Items>
Ref list_of(const Items& items) {
  return list_of(items, [](const auto& item) { return to_python(item); });
}

template <typename... Parts>
Ref tuple_of(const Parts&... parts) {
  return make_tuple(&PyTuple_Type, {to_python(parts)...});
}

// Keys and values in turn.
template <typename... Parts>
Ref dict_of(const Parts&... parts) {
  const Ref flat = tuple_of(parts...);
  const std::span<PyObject* const> items = tuple_items(flat.get());
  Ref dict = checked(PyDict_New());
  for (size_t i = 0; i < items.size(); i += 2)
    checked(PyDict_SetItem(dict.get(), items[i], items[i + 1]));
  return dict;
}

template <typename... Parts>
Ref construct(PyObject* callable, const Parts&... parts) {
  return checked(PyObject_Call(callable, tuple_of(parts...).get(), nullptr));
}

}  // namespace firesteel
