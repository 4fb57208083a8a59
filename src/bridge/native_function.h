// C++ that recordings and replays call as Python.
#pragma once

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "python/ref.h"

namespace firesteel {

using NativeBody = Ref (*)(PyObject* self, std::span<PyObject* const> arguments);

// Its errors and warnings become Python's, as those of torch's bindings do.
template <Literal Name, NativeBody Body>
Ref native_function(PyObject* self = nullptr) {
  static constexpr auto kCall = [](PyObject* bound, PyObject* const* arguments,
                                   Py_ssize_t count) -> PyObject* {
    HANDLE_TH_ERRORS
    try {
      return Body(bound, {arguments, static_cast<size_t>(count)}).release();
    } catch (const PythonError&) {
      return nullptr;
    }
    END_HANDLE_TH_ERRORS
  };
  static PyMethodDef definition = {
      Name.text, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+kCall)),
      METH_FASTCALL};
  return checked(PyCFunction_New(&definition, self));
}

// The same, made once and kept.
template <Literal Name, NativeBody Body>
PyObject* kept_native_function() {
  static PyObject* const function = native_function<Name, Body>().release();
  return function;
}

inline std::vector<at::Tensor> tensors_in(PyObject* tuple) {
  std::vector<at::Tensor> tensors;
  for (PyObject* item : tuple_items(tuple))
    tensors.push_back(item == Py_None ? at::Tensor() : THPVariable_Unpack(item));
  return tensors;
}

// With None for what is undefined.
inline Ref tuple_of_tensors(at::TensorList tensors) {
  std::vector<Ref> items;
  for (const at::Tensor& tensor : tensors) items.push_back(checked(THPVariable_Wrap(tensor)));
  return make_tuple(&PyTuple_Type, std::move(items));
}

}  // namespace firesteel
