// Gradients that the function itself takes, and the `grad` of a tensor.
#include "bridge/autograd_calls.h"
#include "interpreter/containers.h"
#include "interpreter/folding.h"
#include "interpreter/substitutes/substitutes.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

intptr_t gradient_key() { return reinterpret_cast<intptr_t>("torch:Tensor.grad"_object); }

void write_gradient(Recording& recording, const Val& tensor, const Val& gradient) {
  if (!tensor->is_produced()) recording.note_write(tensor, gradient_key());
  if (Field* known = tensor->find_field(gradient_key())) {
    known->value = gradient;
  } else {
    tensor->keep_field({gradient_key(), {}, gradient});
  }
  recording.add_effect(Effect::Kind::SetField,
                       {recording.constant("torch:Tensor.grad"_object), tensor, gradient});
}

// Empty unless it is a tuple of tensors.
std::optional<Vals> tensors_of(Recording& recording, const Val& tuple) {
  const bool fits = tuple->type == &PyTuple_Type && complete(recording, tuple) &&
                    std::ranges::all_of(tuple->items(), [](const Val& item) {
                      return item->category == Category::Tensor && !item->is_wrapper();
                    });
  return fits ? std::optional(tuple->items()) : std::nullopt;
}

// (outputs, seeds, retain_graph, create_graph, inputs, allows_unused, accumulates)
bool run_engine(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const auto outputs = call.arguments.size() == 7 ? tensors_of(recording, call[0]) : std::nullopt;
  if (!outputs) return false;
  if (vm.is_within_transform()) {
    // The tape is then the transform's own, on which the recorder has seen every tensor.
    const BackwardOnThisThread seen;
    return std::ranges::all_of(*outputs,
                               [](const Val& output) {
                                 return is_transformed_tensor(output->object.get()) &&
                                        requires_grad(output->object.get());
                               }) &&
           vm.call_tensor_op(call);
  }
  const Modes& modes = recording.segment().checks.modes;
  const bool may_join =
      vm.trace() != nullptr && !vm.trace()->settings.backend && !modes.has_autocast() &&
      !modes.under_checkpoint && !modes.deterministic && !modes.detects_anomalies &&
      !recording.functions && vm.has_plain_ops() && tensors_of(recording, call[1]) &&
      tensors_of(recording, call[4]) &&
      std::ranges::all_of(*outputs, [](const Val& output) { return output->is_produced(); }) &&
      std::ranges::all_of(std::array{2, 3, 5, 6},
                          [&](int i) { return call[i]->type == &PyBool_Type; });
  // A custom backward has to see the writes that have come before it.
  const bool hides_writes =
      vm.has_fused_backward && std::ranges::any_of(recording.effects(), [](const auto& effect) {
        return effect.kind != Effect::Kind::SetField ||
               !effect.operands[0]->is("torch:Tensor.grad"_object);
      });
  if (!may_join || hides_writes) return false;
  Vals arguments = packed(recording, call);
  arguments.push_back(recording.tuple(call.arguments));
  return vm.call(prelude<"run_engine">(), std::move(arguments));
}

// (inputs, accumulates): the tensors to differentiate by, or None if the graph would not see all
// that happens to their gradients.
bool gradient_receivers(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  Vals outside, receivers = tensors_of(recording, call[0]).value();
  for (const int32_t index : recording.graph().inputs_with_gradients())
    outside.push_back(recording.value_in(index));
  if (receivers.empty()) {
    receivers = recording.own_leaves;
    receivers.insert(receivers.end(), outside.begin(), outside.end());
  }
  for (size_t i = 0; i < receivers.size() && call[1]->is(Py_True); ++i) {
    const bool is_leaf =
        !receivers[i]->is_produced() || receivers[i]->find_field(gradient_key()) != nullptr;
    if (!is_leaf || (!call[0]->items().empty() && std::ranges::count(receivers, receivers[i]) > 1))
      return vm.give(recording.none());
  }
  // A tape that starts outside might lead from one of these to another.
  if (!std::ranges::all_of(receivers, [](const Val& each) { return each->is_produced(); })) {
    for (const Val& leaf : outside) recording.guard_apart(leaf);
    if (!recording.compute(are_plain_leaves_function(), outside)->is(Py_True))
      return vm.give(recording.none());
  }
  return vm.give(recording.tuple(std::move(receivers)));
}

// (outputs, seeds, inputs, retain_graph, create_graph, allows_unused): None, with nothing done, if
// the graph cannot hold that backward.
bool take_gradients(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Vals outputs = tensors_of(recording, call[0]).value(),
             seeds = tensors_of(recording, call[1]).value(),
             inputs = tensors_of(recording, call[2]).value();
  const auto dtype_of = [](const Val& tensor) {
    return checked(PyObject_GetAttr(tensor->object.get(), "dtype"_id));
  };
  bool fits = vm.trace() != nullptr && vm.gradients_in_graph < limits::kGradientsInGraph &&
              !outputs.empty() && !inputs.empty() && outputs.size() == seeds.size();
  for (size_t i = 0; fits && i < seeds.size(); ++i)
    fits = dtype_of(seeds[i]).get() == dtype_of(outputs[i]).get();
  Peek peek(recording);
  const auto reached =
      fits ? recording.graph().reached_by_gradients(peek.objects(outputs), peek.objects(inputs),
                                                    call[4]->is(Py_True), vm.trace()->settings)
           : std::nullopt;
  if (!reached || std::ranges::count(*reached, true) == 0 ||
      (call[5]->is(Py_False) && std::ranges::count(*reached, false) > 0))
    return vm.give(recording.none());
  ++vm.gradients_in_graph;
  return vm.call_tensor_op({recording.constant(gradients_function()),
                            {call.arguments.begin(), call.arguments.end() - 1}});
}

bool set_gradient(Interpreter& vm, const Call& call) {
  write_gradient(vm.recording, call[0], call[1]);
  return vm.give(vm.recording.none());
}

bool require_gradient(Interpreter& vm, const Call& call) {
  const bool says_true = call.arguments.size() == 1 || (call.takes(2) && call[1]->is(Py_True));
  return says_true && make_leaf(vm, call[0]) && vm.give(call[0]);
}

}  // namespace

Val read_gradient(Recording& recording, const Val& tensor) {
  if (!tensor->is_produced()) recording.note_read(tensor, gradient_key());
  if (const Field* written = tensor->find_field(gradient_key())) return written->value;
  // For a tensor with a history the read warns, and a write may have given it one.
  if (tensor->is_produced() || !is_leaf(tensor->object.get())) return {};
  recording.guard_tensor(tensor);
  return recording.load_through(recording.constant("torch:Tensor.grad"_object), tensor);
}

bool clear_gradient(Recording& recording, const Val& tensor) {
  const bool is_written = tensor->find_field(gradient_key()) != nullptr;
  if (tensor->category != Category::Tensor || (tensor->is_produced() && !is_written) ||
      recording.segment().checks.modes.intercepted_by != nullptr) {
    return false;
  }
  if (!is_written) recording.bytes_of_freed_gradients += 1 + bytes_of(tensor->object.get());
  write_gradient(recording, tensor, recording.none());
  return true;
}

bool make_leaf(Interpreter& vm, const Val& tensor) {
  Recording& recording = vm.recording;
  if (tensor->category != Category::Tensor || tensor->is_wrapper() ||
      !vm.has_plain_ops({&tensor, 1}))
    return false;
  recording.guard_tensor(tensor);
  if (requires_grad(tensor->object.get())) return true;
  if (!tensor->is_produced() || tensor->in_register >= 0 || tensor->as<TensorValue>().recipe ||
      is_transformed_tensor(tensor->object.get()) || vm.trace() == nullptr ||
      vm.trace()->settings.backend ||
      !vm.replace_tensor(tensor, {recording.constant(leaf_function()), {tensor}}))
    return false;
  tensor->keep_field({gradient_key(), {}, recording.none()});
  recording.own_leaves.push_back(tensor);
  return true;
}

void add_gradient_substitutes(SubstituteTable& table) {
  table.add("torch.autograd.graph:", "_engine_run_backward", run_engine);
  table.add("torch:", "Tensor.requires_grad_", require_gradient);
  table.add(prelude<"gradient_receivers">(), gradient_receivers);
  table.add(prelude<"take_gradients">(), take_gradients);
  table.add(prelude<"set_gradient">(), set_gradient);
}

}  // namespace firesteel
