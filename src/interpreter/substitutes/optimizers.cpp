// What optimizers do besides tensor ops: they read and clear gradients, and count steps in tensors.
#include "interpreter/folding.h"
#include "interpreter/substitutes/substitutes.h"
#include "recorder/counters.h"

namespace firesteel {
namespace {

intptr_t gradient_key() { return reinterpret_cast<intptr_t>("torch:Tensor.grad"_object); }

// A counter that is kept in a tensor, as optimizers and batch norm do, is worked out among the
// checks. So reading it does not end the graph.
bool read_number(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val& tensor = call[0];
  if (!call.takes(1) || tensor->category != Category::Tensor || tensor->is_produced() ||
      recording.segment().checks.modes.intercepted_by != nullptr) {
    return false;
  }
  recording.guard_tensor(tensor);
  if (tensor->is_flexible()) return false;
  const auto increment =
      recording.graph().increment_of({tensor->object.get(), recording.register_of(tensor)});
  if (!increment) return false;
  // The real tensor has had its increment already.
  const Ref now =
      Peek(recording).call({recording.constant(item_reader()), {tensor, recording.integer(0)}});
  if (!now) throw PythonError();
  const Call read = {recording.constant(item_reader()), {tensor, recording.integer(*increment)}};
  const Val number = recording.compute_as(read, now.get());
  return call.callee->is("torch:Tensor.item"_object) ? vm.give(number)
                                                     : vm.call("builtins:float"_object, {number});
}

}  // namespace

Val read_gradient(Recording& recording, const Val& tensor) {
  if (tensor->is_produced()) return {};
  recording.note_read(tensor, gradient_key());
  if (const Field* cleared = tensor->find_field(gradient_key())) return cleared->value;
  // For a tensor with a history the read warns, and a write may have given it one.
  if (!is_leaf(tensor->object.get())) return {};
  recording.guard_tensor(tensor);
  return recording.load_through(recording.constant("torch:Tensor.grad"_object), tensor);
}

bool clear_gradient(Recording& recording, const Val& tensor) {
  if (tensor->category != Category::Tensor || tensor->is_produced() ||
      recording.segment().checks.modes.intercepted_by != nullptr) {
    return false;
  }
  recording.note_write(tensor, gradient_key());
  tensor->keep_field({gradient_key(), {}, recording.none()});
  recording.add_effect(Effect::Kind::SetField,
                       {recording.constant("torch:Tensor.grad"_object), tensor, recording.none()});
  recording.frees_gradients = true;
  return true;
}

void add_optimizer_substitutes(SubstituteTable& table) {
  table.add("torch:", "Tensor.item Tensor.__float__", read_number);
}

}  // namespace firesteel
