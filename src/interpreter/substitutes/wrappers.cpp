// Tensor subclasses whose `__torch_dispatch__` is inlined.
//
// torch calls that method from the middle of its C++, where the interpreter cannot go. So the call
// is taken apart first: a probe runs the binding as far as its next op, and gives it the results of
// the earlier ones. The prelude then makes that op, or asks the subclass for it.
#include "interpreter/argument_scan.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"
#include "python/building.h"

namespace firesteel {
namespace {

// (binding, arguments, keywords, earlier results): (op, operands, keywords, tensors), or (None, the
// binding's result), or None if it cannot be taken apart.
bool next_dispatched(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  Call whole = unpacked(recording, call);
  whole.arguments.insert(whole.arguments.begin(), call[3]);
  const ArgumentScan scan(recording, whole);
  if (scan.verdict != ArgumentScan::Verdict::Recordable || !vm.pin(scan.tensors) ||
      !vm.pin(scan.varying))
    return vm.give(recording.none());
  Peek peek(recording, Peek::Externals::Copied);
  const HiddenOverrides hidden;
  const Ref step =
      peek.call({recording.constant("firesteel._probes:find_dispatched"_object), call.arguments});
  PyErr_Clear();
  if (!step) return vm.give(recording.none());
  Vals parts;
  for (PyObject* part : tuple_items(step.get())) {
    if (!parts.emplace_back(parts.empty() ? recording.constant(part) : peek.adopt(part)))
      return vm.give(recording.none());
  }
  return vm.give(recording.tuple(std::move(parts)));
}

// It has no data, so the recording can have a real one to ask for its layout.
bool make_wrapper(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  PyTypeObject* type = call.positional() > 1 ? as_class(call[0]) : nullptr;
  const std::span<const Val> settings = std::span(call.arguments).subspan(type != nullptr ? 1 : 0);
  if (type == nullptr || !is_wrapper_class(type) || !vm.has_plain_ops() ||
      recording.lookup(type, "__del__"_id) || !foldability_of(recording, settings).foldable ||
      !vm.pin(settings))
    return false;
  recording.lookup(type, "__torch_dispatch__"_id);
  if (!recording.lookup(type, "__torch_function__"_id)
           ->is("torch._C:_disabled_torch_function_impl"_object))
    recording.take_over_functions();
  const Ref real = Peek(recording, Peek::Externals::Copied).call(call);
  PyErr_Clear();
  if (!real || !is_wrapper_tensor(real.get())) return false;
  Vals parts = {call.callee};
  parts.insert(parts.end(), call.arguments.begin(),
               call.arguments.begin() + static_cast<ptrdiff_t>(call.positional()));
  parts.push_back(keywords_of(recording, call));
  const Val wrapper = recording.produced(real.get(), false);
  Val& recipe = wrapper->as<TensorValue>().recipe;
  recipe = recording.make(ObjectKind::Made, type, std::move(parts));
  recipe->as<VirtualValue>().extent = 1;
  return vm.give(wrapper);
}

bool is_wrapper(Interpreter& vm, const Call& call) {
  return vm.give(vm.recording.boolean(call[0]->is_wrapper()));
}

}  // namespace

bool call_on_wrappers(Interpreter& vm, const Call& call) {
  const Modes& modes = vm.recording.segment().checks.modes;
  // Some of these change the wrapper with no op, which the probe would do for real.
  const std::string name = name_of(call.callee->object.get());
  const bool is_in_place =
      (name.ends_with('_') && !name.ends_with("__")) || name.ends_with("retain_grad");
  if (is_in_place || vm.trace() == nullptr || modes.has_autocast() || modes.under_checkpoint ||
      vm.is_within_transform())
    return vm.call_for_real(call, "not_restated"_reason);
  return vm.call(prelude<"run_dispatched">(), packed(vm.recording, call));
}

void add_wrapper_substitutes(SubstituteTable& table) {
  table.add("torch:", "Tensor._make_wrapper_subclass", make_wrapper);
  table.add(prelude<"next_dispatched">(), next_dispatched);
  table.add(prelude<"is_wrapper">(), is_wrapper);
}

}  // namespace firesteel
