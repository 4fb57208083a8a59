// Calls of torch's bindings. They run at once; the graph recorder watches.
#include "bytecode/frames.h"
#include "interpreter/argument_scan.h"
#include "interpreter/folding.h"
#include "interpreter/interpreter.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

Val adopt_result(Recording& recording, PyObject* result, Vals& tensors, bool flexible) {
  if (is_value_type(Py_TYPE(result))) return recording.constant(result);
  if (PyTuple_Check(result) || PyList_Check(result)) {
    Vals items;
    for (Py_ssize_t i = 0; i < Py_SIZE(result); ++i)
      items.push_back(
          adopt_result(recording, PySequence_Fast_GET_ITEM(result, i), tensors, flexible));
    return recording.make(PyList_Check(result) ? ObjectKind::List : ObjectKind::Tuple,
                          Py_TYPE(result), std::move(items));
  }
  const auto known = std::ranges::find_if(
      tensors, [&](const Val& tensor) { return tensor->object.get() == result; });
  return known != tensors.end() ? *known
                                : tensors.emplace_back(recording.produced(result, flexible));
}

}  // namespace

// Sizes are guarded until they have been seen to change, whatever the `dynamic` option says.
void Interpreter::take_result(const Val& result, ResultSizes sizes) {
  const bool is_operand = result->in_register != input_count_ - 1;
  if ((sizes != ResultSizes::Fixed || is_exported()) && !is_operand) {
    PyObject* object = result->object.get();
    const std::span<PyObject* const> parts =
        PyTuple_Check(object) ? tuple_items(object) : std::span(&object, 1);
    std::vector<Ref> all_sizes;
    for (PyObject* part : parts) {
      if (is_graph_tensor(part)) all_sizes.push_back(sizes_of(part));
    }
    const bool has_tensors = !all_sizes.empty();
    const bool varies =
        recording.varies(~result->route, make_tuple(&PyTuple_Type, std::move(all_sizes)).get());
    if (has_tensors && (varies || sizes == ResultSizes::Vary || is_exported()))
      recording.make_flexible(result);
    if (auto* pieces = result->if_is<ContainerValue>();
        pieces != nullptr && sizes == ResultSizes::VaryInCount)
      pieces->changes_length = true;
  }
  give(result);
}

bool Interpreter::call_tensor_op_directly(const Call& call) {
  const ArgumentScan scan(recording, call);
  if (scan.verdict >= ArgumentScan::Verdict::Overridden)
    return call_for_real(call, "unsupported_argument"_reason);
  if (scan.has_wrapper()) return call_for_real(call, "not_restated"_reason);
  const bool flexible =
      std::ranges::any_of(scan.tensors, [](const Val& v) { return v->is_flexible(); }) ||
      std::ranges::any_of(scan.numbers, &GraphRecorder::Number::is_size);
  result_sizes_ = flexible ? ResultSizes::Vary : ResultSizes::MayVary;
  return call_directly(call);
}

GraphRecorder::Call Interpreter::call_on(const Vals& tensors, const Call& call,
                                         std::span<const Ref> arguments) {
  GraphRecorder::Call recorded = {call.callee->object.get(), arguments, call.keywords.get()};
  for (const Val& tensor : tensors) {
    recording.guard_tensor(tensor);
    recorded.has_flexible_tensor |= tensor->is_flexible();
    if (!tensor->is_produced())
      recorded.tensors.push_back(
          {tensor->object.get(), recording.register_of(tensor), tensor->is_flexible()});
  }
  locate_op(recorded);
  ++tensor_calls_;
  return recorded;
}

bool Interpreter::call_collective(const Call& call, const Vals& tensors) {
  // A graph that fails after a collective cannot be run again to find the handler.
  if (may_catch()) return call_directly(call);
  if (is_interrupted_at(call)) return true;
  prepare_for_op();
  const std::vector<Ref> arguments =
      Peek(recording, Peek::Externals::Copied).objects(call.arguments);
  GraphRecorder::Outcome outcome;
  {
    const LinkedFrames frames = innermost_frame();
    outcome = recording.graph().record_collective(call_on(tensors, call, arguments));
  }
  if (!outcome.result) return call_has_ended(call, take_exception(), true);
  if (!is_value_type(Py_TYPE(outcome.result.get())))
    return call_has_ended(call, outcome.result, false, "asynchronous_collective"_reason);
  if (outcome.left_out == nullptr) return give(recording.constant(outcome.result));
  return call_has_ended(call, outcome.result, false, *outcome.left_out);
}

GraphRecorder::Outcome Interpreter::record_op(const Call& call, ArgumentScan& scan) {
  const std::vector<Ref> arguments =
      Peek(recording, Peek::Externals::Copied).objects(call.arguments);
  GraphRecorder::Call recorded = call_on(scan.tensors, call, arguments);
  recorded.shows_casts = trace_ != nullptr && !trace_->settings.backend;
  recorded.may_do_nothing = may_do_nothing;
  recorded.is_trial = trace_ != nullptr && trace_->settings.is_trial;
  recorded.is_transformed = is_within_transform();
  if (!recorded.is_transformed) {
    recorded.numbers = std::move(scan.numbers);
    recorded.may_have_exit = may_have_node_exit();
    recorded.is_in_cycle = !scan.varying.empty() && is_in_cycle();
    recorded.count_varies = [&](size_t count) {
      return recording.varies(combine_hashes(place_in_all_frames(), tensor_calls_),
                              recording.integer(static_cast<int64_t>(count))->object.get());
    };
  }
  const auto first_has_history = [&] {
    return !scan.tensors.empty() && requires_grad(scan.tensors[0]->object.get());
  };
  const bool had_history = first_has_history();
  GraphRecorder::Outcome outcome;
  {
    const LinkedFrames frames = innermost_frame();
    outcome = record_for_checkpoint(recorded);
  }
  outcome.flexible &= !recorded.is_transformed;
  // A checkpoint's second run will find that history, and so save other tensors than a plan did.
  is_provisional_ |= recording.segment().checks.modes.under_checkpoint && outcome.writes_outside &&
                     first_has_history() != had_history;
  return outcome;
}

bool Interpreter::replace_tensor(const Val& tensor, const Call& call) {
  ArgumentScan scan(recording, call);
  prepare_for_op();
  const GraphRecorder::Outcome outcome = record_op(call, scan);
  PyErr_Clear();
  if (outcome.left_out == nullptr) tensor->object = outcome.result;
  return outcome.left_out == nullptr;
}

bool Interpreter::call_tensor_op(const Call& call) {
  const char* mode = recording.segment().checks.modes.intercepted_by;
  if (mode == Modes::kReplacedKernel) return call_for_real(call, "op_under_replaced_kernel"_reason);
  if (mode != nullptr) return call_for_real(call, "op_under_mode"_reason, mode);
  if (joins_list_of_exported_cycle(call)) return call_directly(call);
  ArgumentScan scan(recording, call);
  // These are no bindings, and ask no override.
  const bool is_binding = call.callee->type != &PyFunction_Type &&
                          kind_of_builtin(call.callee->object.get()) != CallKind::OfTransform;
  if (scan.verdict == ArgumentScan::Verdict::Overridden && !is_within_transform() &&
      can_be_overridden(call.callee->object.get()) &&
      recording.take_over_functions().overrides == Overrides::All)
    return call_overridden(*this, call);
  if (is_binding && may_be_overridden(recording, scan.tensors)) return call_overridden(*this, call);
  const bool has_stray =
      !is_within_transform() && std::ranges::any_of(scan.tensors, [](const Val& v) {
        return is_transformed_tensor(v->object.get());
      });
  if (scan.verdict != ArgumentScan::Verdict::Recordable || has_stray)
    return call_tensor_op_directly(call);
  if (scan.has_wrapper()) return call_on_wrappers(*this, call);
  if (is_interrupted_at(call)) return true;
  prepare_for_op();
  if (is_within_transform() && !(pin(scan.tensors) && pin(scan.varying))) throw NeedsCut();

  const GraphRecorder::Outcome outcome = record_op(call, scan);
  next_poll_ = instructions_;  // An op may take long.
  if (outcome.left_out == nullptr) {
    if (outcome.exit != GraphRecorder::ExitKind::None) add_node_exit(call, outcome.exit);
    return give(adopt_result(recording, outcome.result.get(), scan.tensors, outcome.flexible));
  }
  if (outcome.sizes_may_vary) result_sizes_ = ResultSizes::MayVary;
  if (outcome.flexible) result_sizes_ = ResultSizes::Vary;
  if (outcome.left_out == &"count_changes"_reason) result_sizes_ = ResultSizes::VaryInCount;
  const bool raised = !outcome.result;
  return call_has_ended(call, raised ? take_exception() : outcome.result, raised,
                        *outcome.left_out);
}

}  // namespace firesteel
