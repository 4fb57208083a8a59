// From a callable to what the policy says of it.
#include "bytecode/frames.h"
#include "bytecode/internals.h"
#include "interpreter/binding.h"
#include "interpreter/callees.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/interpreter.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/marks.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

// Whether a container's method could run the program's code through this argument.
bool can_run_code(const Val& argument) {
  return argument->type == &PyFunction_Type || argument->type == &PyMethod_Type ||
         argument->type == &PyGen_Type || argument->type == &PyMap_Type ||
         argument->type == &PyFilter_Type;
}

// Turns a bound method into its function with one more argument.
bool unbind(Recording& recording, Call& call) {
  const Val& callee = call.callee;
  Val function, self;
  if (callee->is_virtual(ObjectKind::Method)) {
    function = callee->items()[0];
    self = callee->items()[1];
  } else if (callee->type == &PyMethod_Type) {
    function = recording.load_word(callee, offsetof(PyMethodObject, im_func));
    self = recording.load_word(callee, offsetof(PyMethodObject, im_self));
  } else if (!callee->fixed && callee->object && PyCFunction_Check(callee->object.get())) {
    constexpr int64_t kDefinition = offsetof(PyCFunctionObject, m_ml);
    recording.guard(Check::Kind::WordIs, callee, kDefinition,
                    word_at(callee->object.get(), kDefinition));
    function = recording.constant(descriptor_of_bound_builtin(callee->object.get()));
    self = recording.load_word(callee, offsetof(PyCFunctionObject, m_self));
  } else {
    return false;
  }
  call.arguments.insert(call.arguments.begin(), std::move(self));
  call.callee = std::move(function);
  return true;
}

}  // namespace

bool Interpreter::call(Call call) {
  // Objects that pass a call on to each other without end. CPython has the error for that.
  constexpr size_t kMostNested = 64;
  if (++nested_calls_ > kMostNested) return call_for_real(call, "nested_too_deeply"_reason);
  while (unbind(recording, call)) {
  }
  if (is_builtin(call.callee) && !identity_decides(call.callee->object.get()))
    return call_builtin(call);
  if (const std::optional<bool> marked = call_marked(call)) return *marked;
  if (is_builtin(call.callee)) return call_builtin(call);
  return call.callee->type == &PyFunction_Type ? call_function(call) : call_object(std::move(call));
}

std::optional<bool> Interpreter::call_marked(const Call& call) {
  const Val& callee = call.callee;
  if (callee->is_produced()) return std::nullopt;
  if (callee->object && identity_decides(callee->object.get())) recording.fix(callee);
  const std::optional<CallKind> mark = find_mark(callee->object.get(), callee->type);
  if (!mark) return std::nullopt;
  switch (*mark) {
    case CallKind::Direct: return call_directly(call);
    case CallKind::Forbidden: return call_for_real(call, "marked_forbidden"_reason);
    case CallKind::ConstantResult: return call_for_constant(*this, call);
    default: return call_for_real(call, "marked_disabled"_reason);
  }
}

bool Interpreter::call_function(const Call& call) {
  const Val& function = call.callee;
  const Val code = function_part(recording, function, kCode);
  PyObject* globals = real_globals(function);
  if (const Substitute substitute = find_substitute(code->object.get());
      substitute != nullptr && substitute(*this, call))
    return true;
  // CPython has the words for arguments that do not fit.
  if (is_prelude(globals)) return enter(call, code) || call_directly(call);

  const CallKind kind = kind_of_code(code->object.get(), globals);
  if (kind == CallKind::ReadsFrames)
    return exit_with_call(call, Stop("inspects_frames"_reason, {name_of_code(code->object.get())}),
                          true);
  if (kind == CallKind::Direct) return call_directly(call);
  if (kind == CallKind::Checkpoint) return call_checkpoint(call);
  if (kind == CallKind::Transform) return call_transform(call, code);
  if (kind == CallKind::Restated && call_restated(*this, call, code->object.get())) return true;
  // It only loads what is needed, once.
  if (kind == CallKind::OfTransform && call.takes(0) && !function->is_virtual()) {
    checked(Peek(recording).call(call));
    return give(recording.none());
  }
  if (kind == CallKind::Residual && skip_dynamo_patch(*this, call, code->object.get())) return true;
  if (kind == CallKind::Residual && call_on_arrays(*this, call)) return true;
  const Code& decoded = decode(code->object.get());
  if (decoded.is_coroutine) return call_for_real(call, "coroutine"_reason);
  if (!decoded.is_supported())
    return call_for_real(call, "unknown_instruction"_reason, decoded.unknown_opcode);
  if (kind != CallKind::Inlined || leaves_to_cpython()) return call_residual(call);
  if (is_slow(code->object.get())) return call_for_real(call, "quicker_in_python"_reason);
  if (frames_.size() >= limits::kInliningDepth) {
    recorded_.is_too_deep = true;
    return call_for_real(call, "nested_too_deeply"_reason);
  }
  return enter(call, code) || call_directly(call);
}

bool Interpreter::forward(PyObject* function, const Call& call) {
  return enter({recording.constant(function), call.arguments, call.keywords},
               recording.constant(PyFunction_GET_CODE(function)));
}

bool Interpreter::enter(const Call& call, const Val& code_object) {
  const Code& code = decode(code_object->object.get());
  Vals slots(kFrameHeader + code.variables.size());
  if (!bind_arguments(recording, call, code, std::span(slots).subspan(kFrameHeader))) return false;
  slots[kFrameFunction] = call.callee;
  slots[kFrameCode] = code_object;
  if (!code.is_generator) {
    push_frame(std::move(slots), 0);
    return true;
  }
  slots[kFrameGlobals] = function_part(recording, call.callee, kGlobals);
  slots[kFrameName] = read_field(recording, call.callee, FIRESTEEL_PRELUDE "FUNCTION_NAME"_object);
  slots[kFrameQualifiedName] =
      read_field(recording, call.callee, FIRESTEEL_PRELUDE "FUNCTION_QUALIFIED_NAME"_object);
  for (const FrameSlot name : {kFrameName, kFrameQualifiedName}) recording.fix(slots[name]);
  const Val generator = recording.make(ObjectKind::Generator, &PyGen_Type, std::move(slots));
  generator->as<VirtualValue>().extent = static_cast<int64_t>(GeneratorState::Created);
  return give(generator);
}

bool Interpreter::call_builtin(const Call& call) {
  PyObject* callee = call.callee->object.get();
  // A method refuses objects of other classes itself.
  if (PyObject* owner = PyCFunction_Check(callee) ? nullptr : owner_of(callee); owner != nullptr) {
    const bool fits =
        call.positional() > 0 && (call.callee->type == &PyClassMethodDescr_Type
                                      ? as_class(call[0]) != nullptr
                                      : PyType_IsSubtype(call[0]->type, as_type(owner)) != 0);
    if (!fits) return call_directly(call);
  }
  if (recording.functions && can_be_overridden(callee) &&
      may_be_overridden(recording, call.arguments))
    return call_overridden(*this, call);
  if (call_on_arrays(*this, call)) return true;
  if (reads_whole_containers(callee) && std::ranges::none_of(call.arguments, can_run_code) &&
      std::ranges::any_of(call.arguments, [&](const Val& v) { return is_bulk(recording, v); }))
    return call_on_bulk(call);
  if (const Substitute substitute = find_substitute(callee);
      substitute != nullptr && substitute(*this, call))
    return true;
  switch (kind_of_builtin(callee)) {
    case CallKind::TensorOp: return call_tensor_op(call);
    case CallKind::LayoutQuery: return query_layout(*this, call);
    case CallKind::TensorQuery: return query_tensor(*this, call);
    case CallKind::Pure: return call_pure(*this, call);
    case CallKind::OfTransform:
      return is_within_transform() ? call_tensor_op(call) : call_residual(call);
    case CallKind::StateQuery: {
      // A replay enters no transform, and so could not ask again.
      if (is_within_transform() &&
          is_one_of(name_of(callee),
                    "_are_functorch_transforms_active _is_fwd_grad_enabled peek_interpreter_stack"))
        return call_tensor_op(call);
      const bool exists = std::ranges::none_of(
          call.arguments, [](const Val& v) { return v->is_virtual() || v->is_produced(); });
      const Val state = exists ? recording.compute(call) : Val();
      return state ? give(state) : call_directly(call);
    }
    case CallKind::Direct:
      return std::ranges::any_of(call.arguments, can_run_code) ? call_residual(call)
                                                               : call_directly(call);
    case CallKind::ReadsFrames:
      return exit_with_call(call, Stop("inspects_frames"_reason, {name_of(callee)}), true);
    default: return construct_named_results(*this, call) || call_residual(call);
  }
}

bool Interpreter::call_object(Call call) {
  const Val method = recording.lookup(call.callee->type, "__call__"_id);
  if (!method) return call_directly(call);
  if (method->type == &PyWrapperDescr_Type) {
    Call unbound = {method, call.arguments, call.keywords};
    unbound.arguments.insert(unbound.arguments.begin(), call.callee);
    const Substitute substitute = method->fixed ? find_substitute(method->object.get()) : nullptr;
    if ((substitute != nullptr && substitute(*this, unbound)) || call_on_arrays(*this, call) ||
        call_numpy(*this, call))
      return true;
    const bool direct = as_class(call.callee) != nullptr &&
                        kind_of_builtin(call.callee->object.get()) == CallKind::Direct;
    return direct ? call_directly(call) : call_residual(call);
  }
  return call_special(*this, method, std::move(call));
}

bool Interpreter::call_for_real(const Call& call, const Reason& reason, std::string_view detail) {
  if (reason.kind == Reason::Kind::Direct && asks_for_truth(call))
    return exit_with_call(call, Stop("branches_on_tensor"_reason));
  return exit_with_call(call, Stop(reason, {describe_callee(call), detail}));
}

bool Interpreter::call_residual(const Call& call, std::string_view attribute) {
  std::string callee = describe_callee(call);
  if (!attribute.empty()) callee += " for '" + std::string(attribute) + "'";
  return exit_with_call(call, Stop(reason_by_callee(call), {callee}));
}

}  // namespace firesteel
