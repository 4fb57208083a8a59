// NumPy on Python numbers is folded. On arrays it is residual.
#include <cmath>

#include "interpreter/folding.h"
#include "interpreter/models/models.h"
#include "policy/policy.h"

namespace firesteel {

bool call_numpy(Interpreter& vm, const Call& call) {
  const std::string_view kind = call.callee->type->tp_name;
  if (kind != "numpy.ufunc" && kind != "numpy._ArrayFunctionDispatcher") return false;
  // With strings a function might name a file.
  const auto is_numeric = [&](const auto& self, const Val& value) -> bool {
    if (value->form == Form::Scalar) return PyNumber_Check(value->object.get()) != 0;
    return value->is_sequence() &&
           std::ranges::all_of(value->items, [&](const Val& item) { return self(self, item); });
  };
  const Plainness operands = plainness_of(vm.heap, call.arguments);
  if (!operands.plain || !std::ranges::all_of(call.arguments, [&](const Val& value) {
        return is_numeric(is_numeric, value);
      }))
    return false;
  vm.heap.fix(call.callee);
  // NumPy warns where a result is not finite.
  if (operands.varying) return vm.call_directly(call);
  Ref result;
  {
    const LinkedFrames frames = vm.innermost_frame();
    result = Peek(vm.heap, Peek::Externals::Copied).call(call);
  }
  if (!result) return vm.call_has_ended(call, take_exception(), true);
  if (!is_value_type(Py_TYPE(result.get())))
    return vm.call_has_ended(call, result, false, "gives an array", Exit::Count::Residual);
  const bool finite =
      std::isfinite(PyComplex_Check(result.get()) ? PyComplex_RealAsDouble(result.get())
                                                  : PyFloat_AsDouble(result.get())) &&
      PyErr_Occurred() == nullptr;
  PyErr_Clear();
  return finite ? vm.give(vm.heap.constant(result)) : vm.call_has_ended(call, result, false);
}

}  // namespace firesteel
