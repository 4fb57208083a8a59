// Autocast's casts become nodes.
#include "ops/op_info.h"
#include "recorder/state.h"

namespace firesteel {

bool GraphRecorder::State::before_autocast(const c10::OperatorHandle& op,
                                           c10::ArrayRef<c10::IValue> arguments) {
  if (!shows_casts_ || autocast_ || left_out_ != nullptr || op_info(op).foreign) return false;
  autocast_.emplace(arguments);
  return true;
}

bool GraphRecorder::State::sees_through(const c10::OperatorHandle& op) {
  return shows_casts_ && has_fixed_sizes_ && !autocast_ && op_info(op).is_seen_through &&
         !op_info(op).foreign;
}

// Whether an input is a leaf is not guarded, so any may have its cast in autocast's cache.
bool GraphRecorder::State::is_input(const at::Tensor& tensor) const {
  const ValueId value = tensors_.find(tensor.unsafeGetTensorImpl());
  return value != kNoValue && graph_.values[value].producer < 0;
}

// After a write it has to be asked for again, because a replay may find the cache switched off.
bool GraphRecorder::State::is_current(const at::Tensor& cast, const at::Tensor& weight) const {
  const ValueId value = tensors_.find(cast.unsafeGetTensorImpl());
  const auto [first, end] = writers_.equal_range(storage_of(weight));
  return value != kNoValue && std::none_of(first, end, [&](const auto& writer) {
           return std::cmp_greater(writer.second, graph_.values[value].producer);
         });
}

// For an op that autocast dispatches. False for a weight's cast, which is added at its user.
bool GraphRecorder::State::note_casts(const c10::OperatorHandle& op,
                                      c10::ArrayRef<c10::IValue> arguments) {
  if (AutocastWatch::is_cast(op)) {
    const at::Tensor& source = arguments[0].toTensor();
    if (is_input(source) && arguments[1].isInt() &&
        AutocastWatch::may_be_cached(source, arguments[1].toScalarType()))
      return false;
    ++casts_;
    return true;
  }
  autocast_->for_each_cast_weight(arguments, [&](const at::Tensor& weight, const at::Tensor& cast) {
    if (!is_input(weight) || is_current(cast, weight)) return;
    Node node = {.op = cached_cast_op(), .grad_enabled = c10::GradMode::is_enabled()};
    if (AutocastWatch::is_left_over(cast, weight)) leave_out("makes_tensor_unseen"_reason);
    node.arguments = {argument_of(weight, node), Argument::of_constant(cast.scalar_type())};
    graph_.nodes.push_back(std::move(node));
    add_result(cast, true);
    ++casts_;
  });
  return true;
}

}  // namespace firesteel
