#pragma once

#include "graph/graph.h"

namespace firesteel {

// Tells from reference counts which tensors autograd surely did not save while an op ran. That can
// depend on strides and on the kernel that the op chose, so no table could say it.
class SavingWatch {
 public:
  explicit SavingWatch(c10::ArrayRef<c10::IValue> arguments) {
    for (size_t i = 0; i < std::min<size_t>(arguments.size(), 31); ++i) {
      if (!has_storage(arguments[i])) continue;
      operands_.push_back({arguments[i].toTensor(), 1U << i});
    }
    for (Operand& operand : operands_) {
      const auto on_stack = std::ranges::count_if(
          operands_, [&](const Operand& other) { return other.tensor.is_same(operand.tensor); });
      operand.holders = holders_of(operand.tensor) - on_stack;
    }
  }

  // As Node::unsaved. The stack has let go of the arguments by now.
  [[nodiscard]] uint32_t unsaved(c10::ArrayRef<c10::IValue> results) const {
    uint32_t bits = 0;
    for (const Operand& operand : operands_)
      bits |= holders_of(operand.tensor) <= operand.holders ? operand.bit : 0;
    if (!results.empty() && has_storage(results[0])) {
      const at::Tensor& result = results[0].toTensor();
      bits |= result.storage().use_count() == (result.is_view() ? 2 : 1) ? Node::kResultBit : 0;
    }
    return bits;
  }

 private:
  struct Operand {
    at::Tensor tensor;
    uint32_t bit;
    size_t holders = 0;  // Without the stack.
  };

  static bool has_storage(const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().has_storage();
  }
  static size_t holders_of(const at::Tensor& tensor) {
    return tensor.use_count() + tensor.storage().use_count();
  }

  c10::SmallVector<Operand, 4> operands_;
};

}  // namespace firesteel
