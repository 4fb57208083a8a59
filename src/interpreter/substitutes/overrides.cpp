// Function modes and `__torch_function__`, which are inlined like any Python.
#include "bytecode/internals.h"
#include "interpreter/argument_scan.h"
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"
#include "python/building.h"

namespace firesteel {
namespace {

Overrides overrides_of(Recording& recording) {
  return recording.functions ? recording.functions->overrides
                             : recording.segment().checks.modes.overrides;
}

bool has_active_mode(Recording& recording) {
  return recording.functions && !recording.functions->modes.empty() &&
         recording.functions->overrides != Overrides::None;
}

bool has_own_override(Recording& recording, const Val& value) {
  if (overrides_of(recording) != Overrides::All ||
      as_object(value->type) == "torch:Tensor"_object ||
      as_object(value->type) == "torch.nn:Parameter"_object)
    return false;
  const Val method = recording.lookup(value->type, "__torch_function__"_id);
  return method && !method->is("torch._C:_disabled_torch_function_impl"_object);
}

bool answer_torch_function(Interpreter& vm, const Vals& values) {
  Recording& recording = vm.recording;
  if (recording.segment().checks.modes.intercepted_by != nullptr) return false;
  const bool has_one = std::ranges::any_of(values, [&](const Val& value) {
    return has_active_mode(recording) || has_own_override(recording, value);
  });
  if (has_one) recording.take_over_functions();
  return vm.give(recording.boolean(has_one));
}

bool has_torch_function(Interpreter& vm, const Call& call) {
  return answer_torch_function(vm, call.arguments);
}

bool any_has_torch_function(Interpreter& vm, const Call& call) {
  return call.takes(1) && call[0]->is_sequence() && complete(vm.recording, call[0]) &&
         answer_torch_function(vm, call[0]->items());
}

// Until the state is taken over, the real one answers.
template <Val (*Answer)(Recording&)>
bool ask_state(Interpreter& vm, const Call& call) {
  return call.takes(0) && vm.recording.functions && vm.give(Answer(vm.recording));
}

Val is_enabled(Recording& r) { return r.boolean(overrides_of(r) == Overrides::All); }
Val is_mode_enabled(Recording& r) { return r.boolean(has_active_mode(r)); }
Val count_modes(Recording& r) { return r.integer(std::ssize(r.functions.value().modes)); }

bool push_mode(Interpreter& vm, const Call& call) {
  if (!call.takes(1) || call[0]->is(Py_None)) return false;
  vm.recording.take_over_functions().modes.push_back(call[0]);
  ++vm.recording.writes;
  return vm.give(vm.recording.none());
}

bool pop_mode(Interpreter& vm, const Call& call) {
  Vals& modes = vm.recording.take_over_functions().modes;
  if (!call.takes(0) || modes.empty()) return vm.call_directly(call);
  vm.give(modes.back());
  modes.pop_back();
  ++vm.recording.writes;
  return true;
}

bool mode_at(Interpreter& vm, const Call& call) {
  const Vals& modes = vm.recording.take_over_functions().modes;
  const int64_t index = call.takes(1) ? fixed_integer(vm.recording, call[0]).value_or(-1) : -1;
  return index >= 0 && index < std::ssize(modes) ? vm.give(modes[index]) : vm.call_directly(call);
}

bool switch_overrides(Interpreter& vm, const Call& call) {
  const auto state = Overrides(fixed_integer(vm.recording, call[0]).value());
  const Overrides before = std::exchange(vm.recording.take_over_functions().overrides, state);
  return vm.give(vm.recording.integer(static_cast<int64_t>(before)));
}

// torch hands an override `Tensor.shape.__get__` and its like.
bool call_bound_getter(Interpreter& vm, const Call& call) {
  if (!call.takes(2) || call[0]->is_virtual() || !call[0]->fixed) return false;
  const Ref descriptor = checked(PyObject_GetAttr(call[0]->object.get(), "__self__"_id));
  return owner_of(descriptor.get()) == "torch._C:TensorBase"_object &&
         text_of(checked(PyObject_GetAttr(call[0]->object.get(), "__name__"_id)).get()) ==
             "__get__" &&
         vm.call(find_in_type(&PyGetSetDescr_Type, "__get__"_id),
                 {vm.recording.constant(descriptor), call[1]});
}

// `skipped` arguments of the call are no part of what an override gets.
bool ask_overrides(Interpreter& vm, const Call& call, size_t skipped) {
  Recording& recording = vm.recording;
  const Call passed = {
      call.callee,
      {call.arguments.begin() + static_cast<ptrdiff_t>(skipped), call.arguments.end()},
      call.keywords};
  const ArgumentScan scan(recording, passed);
  const char* mode = recording.segment().checks.modes.intercepted_by;
  if (mode != nullptr || scan.verdict == ArgumentScan::Verdict::Residual ||
      (scan.verdict == ArgumentScan::Verdict::Direct && !has_active_mode(recording)))
    return vm.call_for_real(call, "op_under_mode"_reason, mode != nullptr ? mode : "an override");
  // Each binding has its own idea of its name and of the classes that count, so it is asked.
  Vals probe = packed(recording, call);
  probe.push_back(recording.integer(static_cast<int64_t>(skipped)));
  probe.push_back(recording.integer(static_cast<int64_t>(overrides_of(recording))));
  Ref answer;
  {
    const LinkedFrames frames = vm.innermost_frame();
    answer = Peek(recording, Peek::Externals::Copied)
                 .call({recording.constant("firesteel._probes:find_override"_object), probe});
  }
  if (!answer) return vm.call_has_ended(call, take_exception(), true);
  // (function, classes, whether keywords are passed), or (None, the result of the call).
  const std::span<PyObject* const> parts = tuple_items(answer.get());
  if (parts[0] == Py_None) return vm.call_has_ended(call, Ref::borrow(parts[1]), false);
  Vals classes, owners, candidates = scan.tensors;
  candidates.insert(candidates.end(), scan.overriders.begin(), scan.overriders.end());
  for (PyObject* type : tuple_items(parts[1])) {
    const auto owner =
        std::ranges::find(candidates, as_type(type), [](const Val& v) { return v->type; });
    if (owner == candidates.end())
      return vm.call_for_real(call, "op_under_mode"_reason, "an override");
    classes.push_back(recording.constant(type));
    owners.push_back(*owner);
  }
  if (owners.empty() && !has_active_mode(recording))
    return vm.call_for_real(call, "op_under_mode"_reason, "an override");
  // The binding has looked a method up on Tensor, where a program may have put another.
  if (owner_of(parts[0]) == "torch._C:TensorBase"_object)
    recording.lookup(as_type("torch:Tensor"_object), PyDescr_NAME(parts[0]));
  const Vals given = packed(recording, passed);
  const bool is_operator = call.callee->type == &PyMethodDescr_Type && call.takes(2) &&
                           name_of(call.callee->object.get()).ends_with("__");
  return vm.call(
      is_operator ? prelude<"call_overrides_of_operator">() : prelude<"call_overrides">(),
      {recording.constant(parts[0]), recording.tuple(std::move(classes)),
       recording.tuple(std::move(owners)), given[1],
       parts[2] == Py_True ? given[2] : recording.none()});
}

bool overridden_property(Interpreter& vm, const Call& call) {
  return ask_overrides(
      vm, {vm.recording.constant(find_in_type(&PyGetSetDescr_Type, "__get__"_id)), call.arguments},
      1);
}

// The graph gives a plain alias, which gets its class if it escapes.
bool as_subclass(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  PyTypeObject* type = call.takes(2) ? as_class(call[1]) : nullptr;
  if (type == nullptr || call[0]->category != Category::Tensor || call[0]->is_wrapper() ||
      !is_tensor_class(type) ||
      type->tp_basicsize != as_type("torch:Tensor"_object)->tp_basicsize ||
      recording.lookup(type, "__del__"_id) || vm.is_within_transform())
    return false;
  for (PyObject* name : {"__torch_function__"_id, "__torch_dispatch__"_id})
    recording.lookup(type, name);
  recording.take_over_functions();
  return vm.call(prelude<"alias_with_class">(), call.arguments);
}

// (a new tensor, class)
bool with_class(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Call real = {recording.constant(prelude<"set_class">()), {recording.tuple(call.arguments)}};
  if (!call[0]->is_produced()) return vm.call_directly(real);
  recording.take_over_functions();
  checked(Peek(recording).call(real));
  const Val tensor = recording.produced(call[0]->object.get(), call[0]->is_flexible());
  tensor->as<TensorValue>().recipe =
      recording.make(ObjectKind::Made, tensor->type, {real.callee, real[0]});
  return vm.give(tensor);
}

}  // namespace

bool may_be_overridden(Recording& recording, std::span<const Val> values) {
  return recording.functions &&
         (has_active_mode(recording) || std::ranges::any_of(values, [&](const Val& value) {
            return value->category == Category::Tensor && has_own_override(recording, value);
          }));
}

bool call_overridden(Interpreter& vm, const Call& call) { return ask_overrides(vm, call, 0); }

void add_override_substitutes(SubstituteTable& table) {
  table.add("torch._C:", "_has_torch_function_unary _has_torch_function_variadic",
            has_torch_function);
  table.add("torch._C:", "_has_torch_function", any_has_torch_function);
  table.add("torch._C:", "_is_torch_function_enabled", ask_state<is_enabled>);
  table.add("torch._C:", "_is_torch_function_mode_enabled", ask_state<is_mode_enabled>);
  table.add("torch._C:", "_len_torch_function_stack", ask_state<count_modes>);
  table.add("torch._C:", "_push_on_torch_function_stack", push_mode);
  table.add("torch._C:", "_pop_torch_function_stack", pop_mode);
  table.add("torch._C:", "_get_function_stack_at", mode_at);
  table.add("torch._C:", "DisableTorchFunctionSubclass", in_prelude<"without_subclasses">);
  table.add("torch._C:", "DisableTorchFunction", in_prelude<"without_any_override">);
  table.add("firesteel._native:", "exchange_overrides", switch_overrides);
  table.add("types:", "MethodWrapperType.__call__", call_bound_getter);
  table.add("torch:", "Tensor.as_subclass", as_subclass);
  table.add(prelude<"overridden_property">(), overridden_property);
  table.add(prelude<"with_class">(), with_class);
}

}  // namespace firesteel
