#pragma once

#include <ATen/autocast_mode.h>

#include "ops/op_info.h"

namespace firesteel {

// Follows one op through autocast's own kernel, so that no list of ops or policies is kept here.
//
// Most casts show as ops. That of a weight may come out of autocast's cache, and then shows only as
// another tensor in the weight's place. So a weight's cast is always noticed in that way.
class AutocastWatch {
 public:
  explicit AutocastWatch(c10::ArrayRef<c10::IValue> arguments) : given_(tensors_among(arguments)) {}

  static bool is_cast(const c10::OperatorHandle& op) { return name_of(op) == "to"; }

  static bool may_be_cached(const at::Tensor& tensor, c10::ScalarType to) {
    return tensor.scalar_type() == c10::kFloat && tensor.requires_grad() &&
           c10::isReducedFloatingType(to);
  }

  // From a region with another dtype, or from before the weight was given other sizes.
  static bool is_left_over(const at::Tensor& cast, const at::Tensor& weight) {
    return cast.scalar_type() != at::autocast::get_autocast_dtype(weight.device().type()) ||
           cast.sizes() != weight.sizes();
  }

  // Calls visit(weight, cast) for the op as autocast passes it on.
  template <typename Visit>
  void for_each_cast_weight(c10::ArrayRef<c10::IValue> arguments, Visit visit) const {
    const std::vector<at::Tensor> passed = tensors_among(arguments);
    for (size_t i = 0; i < std::min(passed.size(), given_.size()); ++i) {
      if (may_be_cached(given_[i], passed[i].scalar_type())) visit(given_[i], passed[i]);
    }
  }

 private:
  static std::vector<at::Tensor> tensors_among(c10::ArrayRef<c10::IValue> arguments) {
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& argument : arguments) {
      for (const c10::IValue& item :
           argument.isList() ? argument.toListRef() : c10::ArrayRef(argument)) {
        if (item.isTensor() && item.toTensor().defined()) tensors.push_back(item.toTensor());
      }
    }
    return tensors;
  }

  std::vector<at::Tensor> given_;
};

}  // namespace firesteel
