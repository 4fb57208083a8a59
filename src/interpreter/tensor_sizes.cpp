// Which of a tensor's sizes a recording guards, and which it loads.
#include "interpreter/recording.h"

namespace firesteel {

using enum Check::Kind;

Val Recording::load_size(const Val& tensor, int64_t dim) {
  const Ref size = checked(PyLong_FromLongLong(size_at(tensor->object.get(), dim)));
  if ((tensor->changing_dims & dim_bit(dim)) == 0) return constant(size);
  const intptr_t key = -2 - dim;
  if (const Field* known = tensor->find_field(key)) return known->value;
  Check check = {LoadSize, tensor->in_register, new_register(size.get()),
                 static_cast<int32_t>(dim)};
  if (tensor->produced)
    check = {LoadPlannedSize, -1, check.out, graph_.add_query(tensor->object.get(), dim)};
  emit(check);
  Val value = new_value(&PyLong_Type, size.get());
  value->in_register = check.out;
  value->route = combine_hashes(tensor->route, key);
  value->varying = value->flexible = true;
  tensor->fields.push_back({key, {}, value});
  return value;
}

void Recording::guard_tensor(const Val& tensor) {
  if (std::exchange(tensor->guarded, true)) return;
  const std::optional<DimSet> changing =
      tensor->flexible ? kAllDims
                       : sizes_.changing_dims(tensor->route, tensor->object.get(), dynamic_);
  tensor->flexible = changing.has_value();
  tensor->changing_dims = changing.value_or(0);
  segment_->checks.tensors.emplace_back(tensor->object.get(), changing);
  guard(TensorMatches, tensor, std::ssize(segment_->checks.tensors) - 1);
}

void Recording::make_flexible(const Val& value) {
  if (value->form != Form::Tensor) {
    value->flexible = value->varying || (value->is_sequence() && !value->fixed);
  } else if (!value->guarded && can_change_size(value->object.get())) {
    value->flexible = true;
    value->changing_dims = kAllDims;
  }
}

}  // namespace firesteel
