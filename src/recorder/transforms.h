// What the transforms of torch.func do, besides dispatching ops that a graph can hold.
#pragma once

#include "bridge/tensor_guard.h"
#include "ops/op_info.h"
#include "policy/policy.h"

namespace firesteel {

// Through Python, because the headers of the wrappers need one that torch does not ship.
inline Ref behind_transforms(PyObject* object) {
  Ref tensor = Ref::borrow(object);
  while (is_transformed_tensor(tensor.get()))
    tensor = checked(PyObject_CallOneArg("torch._C._functorch:get_unwrapped"_object, tensor.get()));
  return tensor;
}

inline bool only_asks_for_layouts(const c10::OperatorHandle& op) {
  return is_one_of(name_of(op), "_has_same_storage_numel is_same_size result_type is_complex");
}

// The op that gives as a view what this one makes of its operand.
inline std::optional<c10::OperatorHandle> view_in_place_of(const c10::OperatorHandle& op) {
  if (!is_one_of(name_of(op), "squeeze_ unsqueeze_ t_ transpose_")) return std::nullopt;
  c10::OperatorName name = op.operator_name();
  name.name.pop_back();
  if (name.name == "aten::transpose") name.overload_name = "int";
  return c10::Dispatcher::singleton().findSchema(name);
}

}  // namespace firesteel
