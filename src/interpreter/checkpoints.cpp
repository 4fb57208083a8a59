// A call of `checkpoint`, and the recording of what runs under one. replay/recomputation.h has the
// rest.
#include "interpreter/interpreter.h"
#include "policy/policy.h"
#include "python/building.h"

namespace firesteel {

bool Interpreter::call_checkpoint(const Call& call) {
  const bool has_contexts = std::ranges::any_of(
      tuple_items(call.keywords.get()),
      [](PyObject* name) { return is_one_of(text_of(name), "context_fn debug"); });
  if (call.positional() == 0 || has_contexts || is_within_transform() ||
      recording.segment().checks.modes.intercepted_by != nullptr)
    return call_residual(call);
  Call compiled = call;
  compiled.arguments[0] =
      recording.make(ObjectKind::Made, as_type("functools:partial"_object),
                     {recording.constant(FIRESTEEL_PRELUDE "as_callback"_object), call[0]});
  return call_for_real(compiled, "checkpoint"_reason);
}

int64_t Interpreter::saved_for_checkpoint() const {
  if (trace_ == nullptr || !recording.segment().checks.modes.under_checkpoint) return 0;
  return PyLong_AsLongLong(construct("firesteel._checkpoints:saved_so_far"_object).get());
}

void Interpreter::note_saves(int64_t saved_before, bool writes_outside) {
  if (trace_ == nullptr || saved_for_checkpoint() == saved_before) {
    if (last_save_) last_save_->has_sequel |= writes_outside;
    return;
  }
  last_save_ = {combine_hashes(place_in_all_frames(), 2), recording.effects().size()};
  last_save_->has_sequel = std::ranges::any_of(
      frames_, [](const Frame& frame) { return !frame.hidden && frame.current().handler >= 0; });
  ends_at_save_ = trace_->cuts.contains(last_save_->place);
}

// A recomputation stops by raising at its last save. So the segment has to end there, unless all
// that follows is to return.
void Interpreter::check_for_effects_after_saves(bool returns) {
  if (trace_ == nullptr || !last_save_ || ends_at_save_ ||
      (returns && recording.effects().size() == last_save_->effects && !last_save_->has_sequel))
    return;
  is_provisional_ |= trace_->cuts.insert(last_save_->place).second;
}

}  // namespace firesteel
