// A call of `checkpoint`, and the recording of what runs under one. replay/recomputation.h has the
// rest.
#include "interpreter/interpreter.h"
#include "policy/policy.h"
#include "python/building.h"

namespace firesteel {

bool Interpreter::call_checkpoint(const Call& call) {
  const auto has_keyword = [&](std::string_view keyword) {
    return std::ranges::any_of(tuple_items(call.keywords.get()),
                               [&](PyObject* name) { return text_of(name) == keyword; });
  };
  const Modes& modes = recording.segment().checks.modes;
  if (call.positional() == 0 || is_within_transform() || modes.intercepted_by != nullptr ||
      modes.selection >= 0)
    return call_residual(call);
  if (is_exported()) return forward(FIRESTEEL_PRELUDE "call_without_checkpoint"_object, call);
  const bool has_contexts = has_keyword("context_fn") || has_keyword("debug");
  Call compiled = call;
  compiled.arguments[0] = recording.make(
      ObjectKind::Made, as_type("functools:partial"_object),
      {recording.constant(has_contexts ? FIRESTEEL_PRELUDE "as_selective_callback"_object
                                       : FIRESTEEL_PRELUDE "as_callback"_object),
       call[0]});
  return call_for_real(compiled,
                       has_contexts ? "checkpoint_with_contexts"_reason : "checkpoint"_reason);
}

GraphRecorder::Outcome Interpreter::record_for_checkpoint(GraphRecorder::Call& call) {
  const Modes& modes = recording.segment().checks.modes;
  const auto count = [](PyObject* function) {
    return PyLong_AsLongLong(construct(function).get());
  };
  const bool is_last =
      repetition_ != nullptr && tensor_calls_ == repetition_->of.notes.tensor_calls;
  if (is_last && repetition_->of.notes.last_op_left_out != nullptr) {
    repetition_->unseen.reset();
    call.is_left_out = [&] { return repetition_->of.notes.last_op_left_out; };
  } else if (modes.selection >= 0) {
    PyObject* kept = "firesteel._selective:kept_so_far"_object;
    call.is_left_out = [&count, kept, before = count(kept)] {
      return count(kept) > before ? &"kept_by_policy"_reason : nullptr;
    };
  }
  const bool counts = trace_ != nullptr && modes.under_checkpoint;
  const auto saved = [&] {
    return counts ? count("firesteel._checkpoints:saved_so_far"_object) : 0;
  };
  const int64_t before = saved();
  GraphRecorder::Outcome outcome = recording.graph().record(call);
  if (outcome.left_out == nullptr) note_saves(saved() != before, outcome.writes_outside);
  if (is_last) ends_at_save_ = repetition_->of.notes.ends_at_save;
  recording.segment().notes.last_op_left_out = outcome.left_out;
  return outcome;
}

void Interpreter::note_saves(bool has_saved, bool writes_outside) {
  if (!has_saved) {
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
