#include "bindings/cuda_setup.h"

#include "bindings/compiled_type.h"
#include "bridge/capturer.h"
#include "cpu/install.h"
#include "cuda/install.h"
#include "cuda/platform.h"
#include "python/building.h"

namespace firesteel {
namespace {

PyObject* open_cuda(PyObject* /*module*/, PyObject* arguments) {
  const char *device = nullptr, *driver = nullptr, *nvrtc = nullptr, *torch_cuda = nullptr,
             *folder = nullptr;
  PyObject* begin_capture = nullptr;
  if (PyArg_ParseTuple(arguments, "ssssyO", &device, &driver, &nvrtc, &torch_cuda, &folder,
                       &begin_capture) == 0)
    return nullptr;
  return at_boundary([&] {
    cuda::Platform::replace(
        {{driver, nvrtc, torch_cuda, folder, make_capturer(Ref::borrow(begin_capture))}});
    cuda::install(c10::Device(device).type());
    return Ref::borrow(Py_None);
  });
}

PyObject* close_cuda(PyObject* /*module*/, PyObject* /*unused*/) {
  cuda::Platform::replace(std::nullopt);
  cpu::install();
  Py_RETURN_NONE;
}

PyObject* cuda_failure(PyObject* /*module*/, PyObject* /*unused*/) {
  return at_boundary([] {
    cuda::Platform* platform = cuda::Platform::current();
    return platform == nullptr ? Ref::borrow(Py_None) : make_string(platform->failure());
  });
}

PyObject* cuda_kernels(PyObject* /*module*/, PyObject* /*unused*/) {
  return at_boundary([] {
    cuda::Platform* platform = cuda::Platform::current();
    if (platform == nullptr) return checked(PyList_New(0));
    return list_of(platform->sources(),
                   [](const auto& each) { return tuple_of(each.first, each.second); });
  });
}

PyObject* nvrtc_options(PyObject* /*module*/, PyObject* architecture) {
  return at_boundary([&] {
    return list_of(cuda::Nvrtc::options_for(static_cast<int>(PyLong_AsLong(architecture))));
  });
}

}  // namespace

void add_cuda_setup(PyObject* module) {
  static PyMethodDef functions[] = {
      {"open_cuda", open_cuda, METH_VARARGS},      {"close_cuda", close_cuda, METH_NOARGS},
      {"cuda_failure", cuda_failure, METH_NOARGS}, {"cuda_kernels", cuda_kernels, METH_NOARGS},
      {"nvrtc_options", nvrtc_options, METH_O},    {}};
  checked(PyModule_AddFunctions(module, functions));
}

}  // namespace firesteel
