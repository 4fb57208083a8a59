// `Function.apply`. Its forward is inlined. Its backward joins the graph as a derivative if it can,
// and is else given to torch as a compiled callback.
#include "interpreter/containers.h"
#include "interpreter/custom_backward.h"
#include "interpreter/fields.h"
#include "interpreter/folding.h"
#include "interpreter/protocols.h"
#include "interpreter/substitutes/substitutes.h"
#include "policy/policy.h"

namespace firesteel {
namespace {

// The context that a forward gets here is no node of autograd.
bool treats_context_as_node(Recording& recording, const Val& method) {
  if (method->type != &PyStaticMethod_Type) return true;
  const Val function = read_field(recording, method, "builtins:staticmethod.__func__"_object);
  return function->type == &PyFunction_Type &&
         std::ranges::any_of(decode(function_part(recording, function, kCode)->object.get()).names,
                             [](const Ref& name) {
                               return is_one_of(text_of(name.get()),
                                                "next_functions register_hook register_prehook");
                             });
}

bool apply(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  PyTypeObject* type = call.takes(1, SIZE_MAX) ? as_class(call[0]) : nullptr;
  if (type == nullptr || !vm.has_plain_ops(call.arguments)) return false;
  const auto own = [&](PyObject* name) {
    const Val method = recording.lookup(type, name);
    return method == recording.lookup(as_type("torch.autograd:Function"_object), name) ? Val()
                                                                                       : method;
  };
  const Val forward = own("forward"_id), setup = own("setup_context"_id);
  if (!forward) return false;
  bool is_taped = false;
  for (const Val& argument : call.arguments) {
    if (argument->category != Category::Tensor) {
      if (recording.lookup(argument->type, "__torch_function__"_id)) return false;
    } else if (Modes::current().grad) {
      recording.guard_tensor(argument);
      is_taped |= requires_grad(argument->object.get());
    }
  }
  if (is_taped && (own("vjp"_id) || treats_context_as_node(recording, setup ? setup : forward)))
    return false;
  return vm.call(prelude<"apply_function">(),
                 {call[0], recording.tuple({call.arguments.begin() + 1, call.arguments.end()}),
                  recording.boolean(static_cast<bool>(setup)), recording.boolean(is_taped)});
}

// (class, recipe, result, inputs that need gradients, saved tensors, context)
bool fuse_backward(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val& result = call[2];
  const Foldability recipe = foldability_of(recording, {&call[1], 1});
  Vals tensors = {result};
  for (const Val& tuple : {call[3], call[4]}) {
    complete(recording, tuple);
    tensors.insert(tensors.end(), tuple->items().begin(), tuple->items().end());
  }
  const auto is_fixed_tensor = [&](const Val& value) {
    if (value->category != Category::Tensor || value->is_wrapper()) return false;
    recording.guard_tensor(value);
    return !value->is_flexible();
  };
  const Modes& modes = recording.segment().checks.modes;
  const bool may_fuse = vm.trace() != nullptr && !vm.trace()->settings.backend &&
                        !recording.functions && !modes.under_checkpoint &&
                        !modes.detects_anomalies && result->is_produced() &&
                        result->in_register < 0 && recipe.foldable && !recipe.varying &&
                        !recipe.holds_mutable && std::ranges::all_of(tensors, is_fixed_tensor);
  // The program could change the context before the backward reads it.
  const bool lets_context_go =
      !call[5]->is_virtual() || std::ranges::any_of(recording.effects(), [&](const auto& effect) {
        return std::ranges::count(effect.operands, call[5]) > 0;
      });
  if (!may_fuse || lets_context_go) return vm.give(recording.boolean(false));
  const std::vector<Ref> real = Peek(recording).objects(std::span(call.arguments).first(5));
  const Ref backward = learn_backward(*vm.trace(), real);
  if (!backward) return vm.give(recording.boolean(false));
  vm.has_fused_backward = true;
  const Val learned = recording.constant(backward);
  recording.compute(backward_holds_function(), {learned});
  return vm.give(recording.boolean(vm.replace_tensor(
      result,
      {recording.constant(function_with_derivative(backward.get())), {result, call[3], call[4]}})));
}

bool join_backward(Interpreter& vm, const Call& call) {
  return vm.call_for_real(call, "joins_custom_backward"_reason);
}

}  // namespace

void add_custom_function_substitutes(SubstituteTable& table) {
  table.add("torch.autograd:", "Function.apply", apply);
  table.add(prelude<"fuse_backward">(), fuse_backward);
  table.add(prelude<"join_backward">(), join_backward);
}

}  // namespace firesteel
