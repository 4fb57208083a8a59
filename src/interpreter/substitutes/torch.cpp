// Queries of tensors and of torch's state.
#include "bytecode/internals.h"
#include "interpreter/callees.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"
#include "policy/python_kernels.h"

namespace firesteel {
namespace {

bool grad_enabled(Interpreter& vm, const Call& call) {
  return call.takes(0) && vm.give(vm.recording.boolean(Modes::current().grad));
}

// The ops that follow run at once, so the mode changes at once. The segment's end records it.
bool set_grad_enabled(Interpreter& vm, const Call& call) {
  if (!call.takes(1) || call[0]->type != &PyBool_Type ||
      vm.recording.segment().checks.modes.intercepted_by != nullptr)
    return false;
  checked(Peek(vm.recording).call(call));
  return vm.give(vm.recording.none());
}

Val own_attribute(Recording& recording, const Val& owner, PyObject* name) {
  const Val attributes = instance_dict(recording, owner);
  return attributes ? find_entry(recording, attributes, name_key(recording, name)) : Val();
}

// `torch.ops.namespace.name`, with or without an overload.
bool call_operator(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  if (call.positional() == 0) return false;
  const auto attribute = [&](PyObject* name) { return own_attribute(recording, call[0], name); };
  const Val function = attribute("_op"_id);
  const Val name = attribute("_qualified_op_name"_id) ? attribute("_qualified_op_name"_id)
                                                      : attribute("_name"_id);
  if (!function || !name || name->type != &PyUnicode_Type) return false;
  const Call inner = {function, {call.arguments.begin() + 1, call.arguments.end()}, call.keywords};
  // Another library's kernel may be Python, which has to see the writes that came before it.
  if (text_of(recording.fix(name)) == "firesteel::attend" ||
      text_of(name->object.get()).starts_with("aten::"))
    return function->fixed && vm.call_tensor_op(inner);
  const Call whole = {call[0], inner.arguments, inner.keywords};
  const std::string_view op = text_of(name->object.get());
  return has_python_kernel(op) ? vm.call_for_real(whole, "python_op"_reason, op)
                               : vm.call_directly(whole);
}

// The wrapper with which torch hides its own functions from Dynamo.
bool call_behind_marker(Interpreter& vm, const Call& call) {
  const Val function = own_attribute(vm.recording, call.callee, "__wrapped__"_id);
  return function && vm.call({function, call.arguments, call.keywords});
}

// Given a tensor as their data, these warn before they dispatch, where no graph would repeat it.
template <size_t Data>
bool copy_construct(Interpreter& vm, const Call& call) {
  return call.positional() > Data && call[Data]->category == Category::Tensor &&
         vm.call_directly(call);
}

// The binding holds a switch, for checking invariants, while its op runs.
bool make_sparse(Interpreter& vm, const Call& call) { return vm.call_tensor_op_directly(call); }

bool enter_profiler_range(Interpreter& vm, const Call& call) {
  return call.takes(1) &&
         vm.recording.compute("torch._C:_autograd._profiler_enabled"_object, {})->is(Py_False) &&
         vm.give(call[0]);
}

// A range that was entered while the profiler was idle has no record.
bool leave_profiler_range(Interpreter& vm, const Call& call) {
  const Val record = call.takes(4) ? own_attribute(vm.recording, call[0], "record"_id) : Val();
  return record && record->is(Py_None) && vm.give(vm.recording.none());
}

// The wrapper with which Dynamo disables parts of torch's optimizers for itself.
bool call_behind_dynamo_wrapper(Interpreter& vm, const Call& call) {
  const Val function = own_attribute(vm.recording, call.callee, "_torchdynamo_orig_callable"_id);
  if (!function || function->type != &PyFunction_Type) return false;
  return !is_users(function_part(vm.recording, function, kCode)->object.get()) &&
         vm.call({function, call.arguments, call.keywords});
}

// Dynamo tags each new module, to know those that were made during a call of its own. Such a call
// runs none of our compiled code, so a tag from here would never count.
bool tag_for_dynamo(Interpreter& vm, const Call& call) {
  return call.takes(2) &&
         (call[1]->is_virtual() ? vm.give(vm.recording.none()) : vm.call_directly(call));
}

}  // namespace

bool skip_dynamo_patch(Interpreter& vm, const Call& call, PyObject* code) {
  const std::string name = name_of_code(code);
  if (name == "GenerationTracker.tag") return tag_for_dynamo(vm, call);
  return name == "DisableContext.__call__.<locals>._fn" && call_behind_dynamo_wrapper(vm, call);
}

bool construct_named_results(Interpreter& vm, const Call& call) {
  PyTypeObject* type = as_class(call.callee);
  if (type == nullptr || !is_named_results(type) || !call.takes(1)) return false;
  if (call[0]->type != &PyTuple_Type)
    return vm.call(prelude<"construct_from_tuple">(), {call.callee, call[0]});
  return complete(vm.recording, call[0]) &&
         std::ssize(call[0]->items()) == PyLong_AsLong(find_in_type(type, "n_fields"_id)) &&
         vm.give(vm.recording.make(ObjectKind::Tuple, type, call[0]->items()));
}

bool query_tensor(Interpreter& vm, const Call& call) {
  if (!guard_arguments(vm.recording, call)) return vm.call_tensor_op(call);
  const Val result = call[0]->is_produced() || vm.recording.graph().has_irreversible_work()
                         ? Val()
                         : vm.recording.compute(call);
  return result ? vm.give(result) : vm.call_directly(call);
}

void add_torch_substitutes(SubstituteTable& table) {
  table.add("torch._C:", "is_grad_enabled", grad_enabled);
  table.add("torch._C:", "_set_grad_enabled", set_grad_enabled);
  // All of these wrappers share their code.
  table.add(
      checked(PyObject_CallOneArg("torch._compile:_disable_dynamo"_object, "builtins:len"_object))
          .get(),
      call_behind_marker);
  table.add("torch.autograd.profiler:", "record_function.__enter__", enter_profiler_range);
  table.add("torch.autograd.profiler:", "record_function.__exit__", leave_profiler_range);
  table.add("torch:", "tensor", copy_construct<0>);
  table.add("torch:",
            "sparse_coo_tensor sparse_compressed_tensor sparse_csr_tensor sparse_csc_tensor "
            "sparse_bsr_tensor sparse_bsc_tensor",
            make_sparse);
  table.add("torch:", "Tensor.new_tensor", copy_construct<1>);
  table.add("torch._ops:", "OpOverload.__call__ OpOverloadPacket.__call__", call_operator);
}

}  // namespace firesteel
