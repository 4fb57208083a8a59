// What optimizers do besides tensor ops: they count steps in tensors, and sort tensors into groups.
#include "interpreter/folding.h"
#include "interpreter/substitutes/substitutes.h"
#include "recorder/counters.h"

namespace firesteel {
namespace {

// A counter that is kept in a tensor, as optimizers and batch norm do, is worked out among the
// checks. So reading it does not end the graph.
bool read_number(Interpreter& vm, const Call& call) {
  Recording& recording = vm.recording;
  const Val& tensor = call[0];
  if (!call.takes(1) || tensor->category != Category::Tensor || tensor->is_produced() ||
      tensor->is_wrapper() || recording.segment().checks.modes.intercepted_by != nullptr) {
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

bool group_tensors(Interpreter& vm, const Call& call) {
  return call.takes(2) && vm.has_plain_ops() &&
         vm.call(prelude<"group_tensors">(), {call.callee, call[0], call[1]});
}

}  // namespace

void add_optimizer_substitutes(SubstituteTable& table) {
  table.add("torch:", "Tensor.item Tensor.__float__", read_number);
  table.add("torch._C:", "_group_tensors_by_device_and_dtype", group_tensors);
}

}  // namespace firesteel
