#include "plan/diagnostics.h"

#include "bindings/compiled_type.h"
#include "bindings/diagnostics.h"
#include "cpu/failing_allocator.h"
#include "cpu/tally.h"
#include "graph/faults.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"
#include "python/building.h"

namespace firesteel {
namespace {

// For any thread. The function is kept for good, and its errors cannot stop the program.
std::function<void(const std::string&)> as_listener(PyObject* function) {
  if (function == Py_None) return nullptr;
  return [function = Py_NewRef(function)](const std::string& text) {
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      construct(function, text);
    } catch (const PythonError&) {
      PyErr_WriteUnraisable(function);
    }
    PyGILState_Release(state);
  };
}

template <auto Field>
PyObject* listen(PyObject* /*module*/, PyObject* function) {
  diagnostics().*Field = as_listener(function);
  Py_RETURN_NONE;
}

PyObject* observe(PyObject* /*module*/, PyObject* function) {
  observer() = function == Py_None ? Ref() : Ref::borrow(function);
  Py_RETURN_NONE;
}

PyObject* dump_into(PyObject* /*module*/, PyObject* folder) {
  const char* path = PyBytes_AsString(folder);
  if (path == nullptr) return nullptr;
  diagnostics().dump_folder = path;
  Py_RETURN_NONE;
}

PyObject* inject(PyObject* /*module*/, PyObject* arguments) {
  constexpr std::string_view kKinds[] = {"none", "guard", "pass", "allocation", "instruction"};
  const char* name = nullptr;
  Py_ssize_t after = 0;
  if (PyArg_ParseTuple(arguments, "s|n", &name, &after) == 0) return nullptr;
  const auto* found = std::ranges::find(kKinds, name);
  if (found == std::end(kKinds))
    return PyErr_Format(PyExc_ValueError, "there is no fault '%s'", name);
  const auto kind = Fault(found - kKinds);
  if (kind == Fault::Allocation) cpu::let_tensor_allocations_fail();
  armed_fault.occasions_left = after;
  return PyBool_FromLong(armed_fault.kind.exchange(kind) == Fault::None ? 1 : 0);
}

// Starts a new count, and gives the last.
PyObject* count_work(PyObject* /*module*/, PyObject* /*unused*/) {
  cpu::tally.is_on = true;
  return at_boundary(
      [] { return tuple_of(cpu::tally.all.exchange(0), cpu::tally.busiest.exchange(0)); });
}

PyObject* tables(PyObject* /*module*/, PyObject* /*unused*/) {
  return at_boundary([] {
    const auto export_row = [](const Reason& row) {
      return dict_of("name", row.name, "kind", name_of(row.kind), "message", row.message, "hint",
                     row.hint);
    };
    return dict_of("pure", list_of(pure_builtins()), "substitutes",
                   list_of(substitute_table().keys()), "reasons",
                   list_of(reasons::kTable, export_row));
  });
}

}  // namespace

void add_diagnostics(PyObject* module) {
  static PyMethodDef functions[] = {{"on_plan", listen<&Diagnostics::on_plan>, METH_O},
                                    {"on_check", listen<&Diagnostics::on_check>, METH_O},
                                    {"on_recording", observe, METH_O},
                                    {"dump_into", dump_into, METH_O},
                                    {"inject", inject, METH_VARARGS},
                                    {"count_work", count_work, METH_NOARGS},
                                    {"tables", tables, METH_NOARGS},
                                    {}};
  checked(PyModule_AddFunctions(module, functions));
}

}  // namespace firesteel
