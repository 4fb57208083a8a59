// NumPy on arrays, which the prelude restates as tensor ops. An array that a graph gives is
// virtual: the call of `numpy()` on a tensor. One from outside is read through a tensor on its
// memory.
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

constexpr intptr_t kTensorKey = -1;

bool is_array(const Val& value) {
  return value->category == Category::Opaque &&
         (std::string_view(value->type->tp_name) == "numpy.ndarray" || is_virtual_array(value));
}

bool holds_array(const Val& value) {
  return is_array(value) || (value->is_virtual() && value->is_sequence() &&
                             std::ranges::any_of(value->items(), is_array));
}

// Such as "numpy.sum". Empty for what NumPy does not export: SciPy has ufuncs with the same names.
std::string name_in_numpy(Recording& recording, const Val& function) {
  PyObject* callee = function->object.get();
  const bool is_plain = PyCFunction_Check(callee) || PyFunction_Check(callee);
  if (!is_plain && !std::string_view(Py_TYPE(callee)->tp_name).starts_with("numpy.")) return {};
  const Ref name = Ref::steal(PyObject_GetAttr(callee, "__name__"_id));
  PyErr_Clear();
  for (PyObject* module_name : {"numpy"_id, "numpy.linalg"_id}) {
    PyObject* module = PyDict_GetItem(PyImport_GetModuleDict(), module_name);
    if (!name || module == nullptr || !PyModule_Check(module) ||
        PyDict_GetItem(PyModule_GetDict(module), name.get()) != callee)
      continue;
    recording.fix(function);
    return std::string(text_of(module_name)) + "." + std::string(text_of(name.get()));
  }
  return {};
}

// The name of the callee among the prelude's rules. Empty if it has none.
std::string rule_name(Recording& recording, const Call& call) {
  if (call.callee->is_virtual()) return {};
  if (call.callee->is("torch:Tensor.numpy"_object)) return "torch.numpy";
  if (std::ranges::none_of(call.arguments, holds_array)) {
    const bool is_known = kind_of_builtin(call.callee->object.get()) != CallKind::Residual;
    const std::string name = is_known ? "" : name_in_numpy(recording, call.callee);
    return name.empty() ? "" : "new." + name;
  }
  if (owner_of(call.callee->object.get()) == owner_of("torch:from_numpy"_object))
    return "torch." + name_of(call.callee->object.get());
  PyObject *callee = call.callee->object.get(), *owner = owner_of(callee);
  if (callee == "builtins:getattr"_object) {
    return call.takes(2) && is_array(call[0]) && call[1]->type == &PyUnicode_Type
               ? "attribute." + std::string(text_of(recording.fix(call[1])))
               : "";
  }
  if (owner == owner_of("operator:add"_object) || callee == "builtins:abs"_object ||
      callee == "builtins:len"_object) {
    const std::string name = name_of(callee);
    const bool fits = name.ends_with("item")
                          ? is_array(call[0])
                          : std::ranges::all_of(call.arguments, [](const Val& v) {
                              return is_array(v) || v->category == Category::Scalar;
                            });
    return fits ? "operator." + name : "";
  }
  if (Py_TYPE(callee) == &PyMethodDescr_Type)
    return is_array(call[0]) ? "method." + std::string(text_of(PyDescr_NAME(callee))) : "";
  return name_in_numpy(recording, call.callee);
}

bool tensor_behind(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val& array = call[0];
  if (!is_array(array)) return vm.give(recording.none());
  if (array->is_virtual()) return vm.give(array->items()[1]);
  if (array->find_field(kTensorKey) == nullptr)
    array->keep_field({kTensorKey, {}, recording.compute(prelude<"tensor_on">(), {array})});
  const Val& tensor = array->find_field(kTensorKey)->value;
  return vm.give(tensor ? tensor : recording.none());
}

// (the prelude's `array_on` or `scalar_in`, tensor)
bool made_from_tensor(Interpreter& vm, const Call& call) {
  const Ref example = Peek(vm.recording).call({call[0], {call[1]}});
  checked(example);
  vm.recording.guard_tensor(call[1]);
  return vm.give(vm.recording.make(ObjectKind::Made, Py_TYPE(example.get()), call.arguments));
}

// (function, *constants), for a question whose answer depends on nothing else.
bool ask_numpy(Interpreter& vm, const Call& call) {
  const auto is_constant = [&](const Val& value) {
    if (value->is_virtual() || value->is_sequence())
      return foldability_of(vm.recording, {&value, 1}).foldable && vm.pin({&value, 1});
    const bool fits = value->category == Category::Scalar || value->type == &PyFunction_Type ||
                      as_class(value) != nullptr ||
                      std::string_view(value->type->tp_name).starts_with("numpy.dtypes.");
    return fits && vm.pin({&value, 1}) && vm.recording.fix(value) != nullptr;
  };
  if (!std::ranges::all_of(call.arguments, is_constant)) return vm.give(vm.recording.none());
  Peek peek(vm.recording, Peek::Externals::Copied);
  const Ref answer = peek.call({call[0], {call.arguments.begin() + 1, call.arguments.end()}});
  PyErr_Clear();
  if (!answer) return vm.give(vm.recording.none());
  const Val adopted = peek.adopt(answer.get());
  if (adopted) return vm.give(adopted);
  return vm.give(is_graph_tensor(answer.get()) ? vm.recording.load_constant(answer.get())
                                               : vm.recording.constant(answer));
}

}  // namespace

bool is_virtual_array(const Val& value) {
  return value->is_made_by(prelude<"array_on">()) || value->is_made_by(prelude<"scalar_in">());
}

bool call_on_arrays(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const std::string name = rule_name(recording, call);
  if (name.empty()) return false;
  if (is_virtual_array(call.arguments.empty() ? recording.none() : call[0]) &&
      is_one_of(name, "method.item method.tolist operator.truth"))
    return vm.call_directly(call);
  PyObject* rule = PyDict_GetItemString(FIRESTEEL_PRELUDE "ARRAY_RULES"_object, name.c_str());
  const Modes& modes = recording.segment().checks.modes;
  if (rule == nullptr || vm.trace() == nullptr || vm.trace()->settings.backend ||
      recording.functions || modes.has_autocast() || modes.default_device_type >= 0 ||
      !vm.has_plain_ops())
    return false;
  const Val is_lenient = recording.compute(prelude<"numpy_is_lenient">(), {});
  if (!is_lenient || !is_lenient->is(Py_True)) return false;
  Vals arguments = packed(recording, call);
  arguments.push_back(recording.constant(rule));
  return vm.call(prelude<"call_on_arrays">(), std::move(arguments));
}

void add_array_substitutes(SubstituteTable& table) {
  table.add(prelude<"tensor_behind">(), tensor_behind);
  table.add(prelude<"made_from_tensor">(), made_from_tensor);
  table.add(prelude<"ask_numpy">(), ask_numpy);
}

}  // namespace firesteel
