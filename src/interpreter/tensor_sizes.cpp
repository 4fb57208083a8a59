// Which of a tensor's sizes a recording guards, and which it loads.
#include "interpreter/recording.h"

namespace firesteel {

using enum Check::Kind;

Val Recording::load_size(const Val& tensor, int64_t dim) {
  const Ref size = checked(PyLong_FromLongLong(size_at(tensor->object.get(), dim)));
  if ((tensor->as<TensorValue>().changing_dims & dim_bit(dim)) == 0) return constant(size);
  const intptr_t key = -2 - dim;
  if (const Field* known = tensor->find_field(key)) return known->value;
  Check check = {LoadSize, tensor->in_register, new_register(size.get()),
                 static_cast<int32_t>(dim)};
  if (tensor->is_produced())
    check = {LoadPlannedSize, -1, check.out, graph_.add_query(tensor->object.get(), dim)};
  emit(check);
  Val value = new_value(size.get());
  value->in_register = check.out;
  value->route = combine_hashes(tensor->route, key);
  auto& number = value->as<ScalarValue>();
  number.varying = number.flexible = true;
  tensor->keep_field({key, {}, value});
  return value;
}

void Recording::guard_tensor(const Val& value) {
  auto& tensor = value->as<TensorValue>();
  if (std::exchange(tensor.has_guarded_layout, true)) return;
  const std::optional<DimSet> changing =
      tensor.is_wrapper ? std::nullopt
      : tensor.flexible ? kAllDims
                        : sizes_.changing_dims(tensor.route, tensor.object.get(), dynamic_);
  tensor.flexible = changing.has_value();
  tensor.changing_dims = changing.value_or(0);
  segment_->checks.tensors.emplace_back(tensor.object.get(), changing);
  guard(TensorMatches, value, std::ssize(segment_->checks.tensors) - 1);
}

void Recording::pin(const Val& value) {
  if (value->is_varying()) fix(value);
  if (value->is_sequence() && value->is_complete()) {
    for (const Val& item : value->items()) pin(item);
  }
  if (value->category != Category::Tensor) return;
  guard_tensor(value);
  if (!value->is_flexible()) return;
  const auto rank = PyTuple_GET_SIZE(sizes_of(value->object.get()).get());
  for (int64_t dim = 0; dim < rank; ++dim) {
    fix(load_size(value, dim));
    if (!value->is_produced()) fix(compute("torch:Tensor.stride"_object, {value, integer(dim)}));
  }
}

void Recording::make_flexible(const Val& value) {
  if (auto* scalar = value->if_is<ScalarValue>()) {
    scalar->flexible = scalar->varying;
  } else if (auto* container = value->if_is<ContainerValue>()) {
    container->flexible = container->is_sequence() && !container->fixed;
  } else if (auto* tensor = value->if_is<TensorValue>(); tensor != nullptr && !tensor->is_wrapper &&
                                                         !tensor->has_guarded_layout &&
                                                         can_change_size(tensor->object.get())) {
    tensor->flexible = true;
    tensor->changing_dims = kAllDims;
  }
}

}  // namespace firesteel
