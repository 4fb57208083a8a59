// The extension module firesteel._native. python/firesteel/_native.pyi describes it.
#include "bindings/compiled_type.h"
#include "bindings/cuda_setup.h"
#include "bindings/diagnostics.h"
#include "cpu/install.h"
#include "cpu/simd/routines.h"
#include "cuda/install.h"
#include "plan/coverage.h"
#include "policy/marks.h"
#include "python/building.h"
#include "report/export.h"

namespace firesteel {
namespace {

PyObject* stats(PyObject* /*module*/, PyObject* compiled) {
  return at_boundary([&] {
    const Stats& counts = compiled == Py_None ? process_stats() : function_of(compiled).stats();
    const char* reason = counts.last_fallback.empty() ? nullptr : counts.last_fallback.c_str();
    const OpCounts& ops =
        compiled == Py_None ? op_counts_of_process() : *function_of(compiled).op_counts();
    return tuple_of(counts.replays, counts.recordings, counts.fallbacks, counts.residual_calls,
                    reason, counts.direct_calls, ops.fused.load(), ops.dispatched.load());
  });
}

PyObject* describe(PyObject* /*module*/, PyObject* compiled) {
  return at_boundary([&] {
    const Trace* trace = function_of(compiled).trace();
    return make_string(trace == nullptr ? "" : trace->describe());
  });
}

PyObject* export_trace(PyObject* /*module*/, PyObject* compiled) {
  return at_boundary([&] {
    CompiledFunction& function = function_of(compiled);
    return function.export_for(checked(PyObject_GetAttr(compiled, "_original_callable"_id)).get());
  });
}

PyObject* export_to(PyObject* /*module*/, PyObject* arguments) {
  PyObject *compiled = nullptr, *exporter = nullptr;
  int has_cycles = 0;
  if (PyArg_ParseTuple(arguments, "OOp", &compiled, &exporter, &has_cycles) == 0) return nullptr;
  return at_boundary([&] {
    function_of(compiled).export_to(Ref::borrow(exporter), has_cycles != 0);
    return Ref::borrow(Py_None);
  });
}

PyObject* build(PyObject* /*module*/, PyObject* arguments) {
  PyObject *handle = nullptr, *replaced = nullptr, *operands = nullptr;
  if (PyArg_ParseTuple(arguments, "OO!O!", &handle, &PyDict_Type, &replaced, &PyTuple_Type,
                       &operands) == 0)
    return nullptr;
  return at_boundary([&] { return build_operands(handle, replaced, operands); });
}

PyObject* seconds_in_checks(PyObject* /*module*/, PyObject* /*unused*/) {
  if (!time_in_checks()) time_in_checks().emplace(0);
  return PyFloat_FromDouble(time_in_checks().value_or(std::chrono::seconds(0)).count());
}

PyObject* reset(PyObject* /*module*/, PyObject* /*unused*/) {
  reset_all();
  Py_RETURN_NONE;
}

template <CallKind Kind>
PyObject* mark(PyObject* /*module*/, PyObject* marked) {
  return at_boundary([&] {
    set_mark(marked, Kind);
    return Ref::borrow(Py_None);
  });
}

PyObject* mark_dimension(PyObject* /*module*/, PyObject* arguments) {
  PyObject* tensor = nullptr;
  Py_ssize_t dim = 0;
  if (PyArg_ParseTuple(arguments, "On", &tensor, &dim) == 0) return nullptr;
  return at_boundary([&] {
    if (is_graph_tensor(tensor)) mark_dynamic(tensor, dim);
    return Ref::borrow(Py_None);
  });
}

PyObject* set_overrides(PyObject* /*module*/, PyObject* state) {
  const long number = PyLong_AsLong(state);
  if (number < 0 || number > static_cast<long>(Overrides::None))
    return PyErr_Format(PyExc_ValueError, "no state of overrides");
  return PyLong_FromLong(static_cast<long>(exchange_overrides(Overrides(number))));
}

PyObject* write_unraisable(PyObject* /*module*/, PyObject* exception) {
  restore_exception(Ref::borrow(exception));
  PyErr_WriteUnraisable(nullptr);
  Py_RETURN_NONE;
}

Ref make_module() {
  static PyMethodDef functions[] = {
      {"stats", stats, METH_O},
      {"describe", describe, METH_O},
      {"export", export_trace, METH_O},
      {"export_to", export_to, METH_VARARGS},
      {"build", build, METH_VARARGS},
      {"seconds_in_checks", seconds_in_checks, METH_NOARGS},
      {"reset", reset, METH_NOARGS},
      {"mark_residual", mark<CallKind::Residual>, METH_O},
      {"mark_direct", mark<CallKind::Direct>, METH_O},
      {"mark_constant", mark<CallKind::ConstantResult>, METH_O},
      {"mark_forbidden", mark<CallKind::Forbidden>, METH_O},
      {"mark_dimension", mark_dimension, METH_VARARGS},
      {"write_unraisable", write_unraisable, METH_O},
      {"call_back", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_back)),
       METH_FASTCALL | METH_KEYWORDS},
      {"calling_function", calling_function, METH_NOARGS},
      {"exchange_overrides", set_overrides, METH_O},
      {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "firesteel._native", nullptr, -1,
                                   functions};
  Ref module = checked(PyModule_Create(&definition));
  checked(PyModule_AddObjectRef(module.get(), "Compiled", make_compiled_type().get()));
  add_diagnostics(module.get());
  add_cuda_setup(module.get());
  cpu::install();
  cuda::install(c10::kCUDA);
  publish_coverage();
  try {
    checked(PyModule_AddStringConstant(module.get(), "INSTRUCTION_SET", simd::active().name));
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
    throw PythonError();
  }
  return module;
}

}  // namespace
}  // namespace firesteel

PyMODINIT_FUNC PyInit__native() {  // NOLINT(bugprone-reserved-identifier)
  return firesteel::at_boundary(firesteel::make_module);
}
