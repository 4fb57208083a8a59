// Functions of torch's that the prelude states again as tensor ops: cond, while_loop and
// flex_attention.
#include "bytecode/internals.h"
#include "interpreter/callees.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

bool is_self_contained(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val& function = call[0];
  if (function->type != &PyFunction_Type) return vm.give(recording.boolean(false));
  const auto is_harmless = [&](const Val& value) {
    if (!value || value->category == Category::Scalar) return true;
    if (value->category == Category::Tensor) {
      recording.guard_tensor(value);
      return !requires_grad(value->object.get());
    }
    return value->type == &PyModule_Type &&
           is_within(PyModule_GetName(recording.fix(value)), "math torch");
  };
  PyObject* code = function_part(recording, function, kCode)->object.get();
  const Val closure = function_part(recording, function, kClosure);
  bool is_so = !function_part(recording, function, kDefaults) &&
               !function_part(recording, function, kKeywordDefaults) &&
               std::ranges::none_of(tuple_items(reinterpret_cast<PyCodeObject*>(code)->co_consts),
                                    [](PyObject* constant) { return PyCode_Check(constant); });
  for (size_t i = 0;
       is_so && closure && complete(recording, closure) && i < closure->items().size(); ++i)
    is_so = is_harmless(read_cell(recording, closure->items()[i]));
  const Val globals = function_part(recording, function, kGlobals);
  for (const Instruction& instruction : decode(code).instructions) {
    if (!is_so || instruction.op != Op::LoadGlobal) continue;
    PyObject* name = decode(code).names[instruction.argument].get();
    is_so = is_harmless(find_entry(recording, globals, name_key(recording, name)));
  }
  return vm.give(recording.boolean(is_so));
}

}  // namespace

bool call_restated(Interpreter& vm, const Call& call, PyObject* code) {
  const Modes& modes = vm.recording.segment().checks.modes;
  if (vm.trace() == nullptr || vm.recording.functions || modes.has_autocast() ||
      modes.under_checkpoint || !vm.has_plain_ops())
    return false;
  Call restated = call;
  restated.arguments.insert(restated.arguments.begin(),
                            vm.recording.tuple(packed(vm.recording, call)));
  return vm.forward(find_object(FIRESTEEL_PRELUDE + name_of_code(code)), restated);
}

void add_restated_substitutes(SubstituteTable& table) {
  table.add(prelude<"call_for_real">(), [](Interpreter& vm, const Call& call) {
    const Call real = unpacked(vm.recording, call);
    return reason_by_callee(real).kind == Reason::Kind::Tolerated
               ? vm.call_residual(real)
               : vm.call_for_real(real, "not_restated"_reason);
  });
  table.add(prelude<"is_self_contained">(), is_self_contained);
  table.add(prelude<"call_to_check">(), [](Interpreter& vm, const Call& call) {
    return vm.call_for_real(unpacked(vm.recording, call), "first_control_flow"_reason);
  });
}

}  // namespace firesteel
