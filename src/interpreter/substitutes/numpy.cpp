// NumPy on Python numbers is folded. arrays.cpp has the rest.
#include <cmath>

#include "interpreter/folding.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

// `frompyfunc` makes such a ufunc: its only loop is on objects.
bool wraps_python(PyObject* ufunc) {
  const Ref loops = checked(PyObject_GetAttr(ufunc, "types"_id));
  return PyList_GET_SIZE(loops.get()) == 1 &&
         text_of(PyList_GET_ITEM(loops.get(), 0)).ends_with('O');
}

bool is_numeric(const Val& value) {
  if (value->category == Category::Scalar) return PyNumber_Check(value->object.get()) != 0;
  // Of bulk data few items are loaded, if any.
  return value->is_sequence() && std::ranges::all_of(value->items(), [](const Val& item) {
           return !item || is_numeric(item);
         });
}

bool is_finite(PyObject* number) {
  const double value =
      PyComplex_Check(number) ? PyComplex_RealAsDouble(number) : PyFloat_AsDouble(number);
  const bool finite = std::isfinite(value) && PyErr_Occurred() == nullptr;
  PyErr_Clear();
  return finite;
}

}  // namespace

bool call_numpy(Interpreter& vm, const Call& call) {
  const std::string_view kind = call.callee->type->tp_name;
  if (kind != "numpy.ufunc" && kind != "numpy._ArrayFunctionDispatcher") return false;
  // With strings a function might name a file.
  const Foldability operands = foldability_of(vm.recording, call.arguments);
  if (!(operands.foldable || operands.bulk) || !std::ranges::all_of(call.arguments, is_numeric))
    return false;
  PyObject* function = vm.recording.fix(call.callee);
  if (kind == "numpy.ufunc" && wraps_python(function)) return false;
  if (operands.bulk) return vm.call_on_bulk(call);
  // NumPy's error state decides what happens where a result is not finite.
  if (operands.varying) return vm.call_for_real(call, "numpy_error_state"_reason);
  Ref result;
  {
    const LinkedFrames frames = vm.innermost_frame();
    result = Peek(vm.recording, Peek::Externals::Copied).ask(strictly(vm.recording, call));
  }
  PyErr_Clear();
  if (!result) return vm.call_for_real(call, "numpy_error_state"_reason);
  if (!is_value_type(Py_TYPE(result.get())))
    return vm.call_has_ended(call, result, false, "gives_array"_reason);
  return is_finite(result.get()) ? vm.give(vm.recording.constant(result))
                                 : vm.call_has_ended(call, result, false);
}

}  // namespace firesteel
