// The transforms of torch.func are interpreted like any Python, and run for real. The graph gets
// the plain ops that they come to, so a replay enters no transform and makes none of their tensors.
//
// A replay therefore cannot stop inside one. If the segment has to end there, or a transformed
// tensor outlives it, nothing is kept. The present call goes on from the real state, and later
// recordings make the transform a residual call.
#include "interpreter/interpreter.h"
#include "interpreter/substitutes/substitutes.h"
#include "trace/limits.h"

namespace firesteel {

bool Interpreter::call_transform(const Call& call, const Val& code) {
  if (is_within_transform()) return enter(call, code) || call_directly(call);
  const Modes& modes = recording.segment().checks.modes;
  if (leaves_to_cpython() || modes.intercepted_by != nullptr) return call_residual(call);
  const uint64_t place = combine_hashes(place_in_all_frames(), 1);
  if (trace_ != nullptr && trace_->cuts.contains(place))
    return call_for_real(call, "transform_ends_graph"_reason);
  // No op inside can have an exit of its own.
  if (trace_ != nullptr && recording.graph().has_irreversible_work()) throw NeedsCut();
  prepare_for_op();
  // torch would import this on the way, by a call that is residual.
  static_cast<void>("torch._dynamo:config"_object);
  transform_places_.push_back(place);
  transform_frame_ = frames_.size();
  return enter(call, code) || call_directly(call);
}

void Interpreter::spoil_transforms(bool for_good) {
  if (trace_ != nullptr && for_good)
    trace_->cuts.insert(transform_places_.begin(), transform_places_.end());
  trace_ = nullptr;
}

bool Interpreter::pin(std::span<const Val> values) {
  for (const Val& value : values) {
    if (value->category == Category::Tensor) recording.guard_tensor(value);
    const bool has_varying_item =
        value->is_sequence() && value->is_complete() &&
        std::ranges::any_of(value->items(), [](const Val& item) { return item->is_varying(); });
    if ((value->is_varying() || value->is_flexible() || has_varying_item) &&
        junction_.recordings >= limits::kRecordingsWithPinnedSizes)
      return false;
    recording.pin(value);
  }
  return true;
}

bool Interpreter::has_plain_ops(std::span<const Val> values) {
  return recording.segment().checks.modes.intercepted_by == nullptr && !is_within_transform() &&
         !may_be_overridden(recording, values);
}

}  // namespace firesteel
