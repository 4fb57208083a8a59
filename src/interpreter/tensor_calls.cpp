// Calls of torch's bindings. They run at once; the graph recorder watches.
#include "bytecode/frames.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/interpreter.h"
#include "interpreter/protocols.h"
#include "interpreter/purity.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

// Finds the tensors and numbers among a call's arguments, and guards all else.
class ArgumentScan {
 public:
  enum class Verdict : uint8_t { Recordable, Direct, Residual };

  ArgumentScan(Recording& recording, const Call& call) : recording_(recording) {
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (i >= call.positional())
        keyword_ = text_of(tuple_items(call.keywords.get())[i - call.positional()]);
      position_ = static_cast<int32_t>(i);
      scan(call[i], 0);
    }
  }

  Verdict verdict = Verdict::Recordable;
  Vals tensors;
  std::vector<GraphRecorder::Number> numbers;

 private:
  void scan(const Val& value, int depth) {
    constexpr int kDeepest = 16;
    if (value->category == Category::Tensor) {
      tensors.push_back(value);
    } else if (value->category == Category::Scalar) {
      scan_scalar(value, depth);
    } else if (is_tensor_class(value->type) || as_object(value->type) == "torch:Generator"_object ||
               (value->is_sequence() && is_bulk(recording_, value))) {
      verdict = std::max(verdict, Verdict::Direct);
    } else if (value->is_sequence() && depth < kDeepest &&
               value->type->tp_iter == builtin_base(value->type)->tp_iter) {
      complete(recording_, value);
      for (const Val& item : value->items()) scan(item, depth + 1);
    } else if (value->type == &PySlice_Type) {
      for (const Val& part : slice_parts(recording_, value)) scan(part, depth + 1);
    } else if (!is_enum_with_builtin_value(value) &&
               !foldability_of(recording_, {&value, 1}).foldable) {
      verdict = Verdict::Residual;
    }
  }

  void scan_scalar(const Val& value, int depth) {
    PyObject* object = value->object.get();
    if (PyLong_Check(object) || PyFloat_Check(object)) {
      numbers.push_back({object, value->is_varying() ? value->in_register : -1,
                         value->is_flexible(), keyword_, position_, depth > 0});
    } else if (value->is_varying() && PyNumber_Check(object) != 0) {
      verdict = std::max(verdict, Verdict::Direct);
    } else {
      recording_.fix(value);
    }
  }

  Recording& recording_;
  std::string_view keyword_;
  int32_t position_ = 0;
};

Val adopt_result(Recording& recording, PyObject* result, Vals& tensors, bool flexible) {
  if (result == Py_None || result == Py_NotImplemented) return recording.constant(result);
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
  if (sizes != ResultSizes::Fixed && !is_operand) {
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
    if (has_tensors && (varies || sizes == ResultSizes::Vary)) recording.make_flexible(result);
  }
  give(result);
}

bool Interpreter::call_tensor_op_directly(const Call& call) {
  const ArgumentScan scan(recording, call);
  if (scan.verdict == ArgumentScan::Verdict::Residual)
    return call_for_real(call, "unsupported_argument"_reason);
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

bool Interpreter::call_tensor_op(const Call& call) {
  const char* mode = recording.segment().checks.modes.intercepted_by;
  if (mode == Modes::kReplacedKernel) return call_for_real(call, "op_under_replaced_kernel"_reason);
  if (mode != nullptr) return call_for_real(call, "op_under_mode"_reason, mode);
  ArgumentScan scan(recording, call);
  if (scan.verdict != ArgumentScan::Verdict::Recordable) return call_tensor_op_directly(call);
  if (is_interrupted_at(call)) return true;
  prepare_for_op();

  const std::vector<Ref> arguments =
      Peek(recording, Peek::Externals::Copied).objects(call.arguments);
  GraphRecorder::Call recorded = call_on(scan.tensors, call, arguments);
  recorded.numbers = std::move(scan.numbers);
  recorded.may_have_exit = may_have_node_exit();
  recorded.shows_casts = trace_ != nullptr && !trace_->settings.backend;
  recorded.may_do_nothing = may_do_nothing;

  GraphRecorder::Outcome outcome;
  {
    const LinkedFrames frames = innermost_frame();
    outcome = recording.graph().record(recorded);
  }
  next_poll_ = instructions_;  // An op may take long.
  if (outcome.left_out == nullptr) {
    if (outcome.exit != GraphRecorder::ExitKind::None) add_node_exit(call, outcome.exit);
    return give(adopt_result(recording, outcome.result.get(), scan.tensors, outcome.flexible));
  }
  if (outcome.sizes_may_vary) result_sizes_ = ResultSizes::MayVary;
  if (outcome.flexible) result_sizes_ = ResultSizes::Vary;
  const bool raised = !outcome.result;
  return call_has_ended(call, raised ? take_exception() : outcome.result, raised,
                        *outcome.left_out);
}

}  // namespace firesteel
