// The steps of a walk that torch's checkpoint makes twice. See recomputation.h.
#include "ops/unseen.h"
#include "replay/walk.h"

namespace firesteel {

// Null if the interpreter is to go on. `keeping` then says what it leaves in the trace.
const Ending* Walk::step_under_checkpoint(Keeping& keeping) {
  Recomputation& recomputation = *recomputation_;
  if (interruption_) recomputation.stop_replaying();
  if (recomputation.is_second_run()) {
    const Recomputation::Step* step = recomputation.next_step(*junction_, raised_);
    keeping = Keeping::Nothing;
    refuses_ = false;
    return step == nullptr ? nullptr : step_again(*step);
  }
  const size_t inputs = registers_.size();
  const Modes modes = Modes::current();
  const WithoutDispatchModes unseen;
  const std::vector<const Segment*> alternatives = junction_->alternatives[raised_ ? 1 : 0];
  for (const Segment* segment : alternatives) {
    if (segment->checks.modes != modes) continue;
    Program::Attempt attempt(segment->program.get(), registers_);
    const bool passed = checks_pass(*segment, attempt);
    if (passed && recomputation.replays()) {
      if (const Ending* ending = run_between_hooks(*segment, attempt)) {
        recomputation.note(*segment, raised_, registers_, inputs);
        return ending;
      }
    } else if (passed) {
      keeping = Keeping::Junctions;
    }
    registers_.resize(inputs);
    if (passed) break;
  }
  recomputation.stop_replaying();
  return nullptr;
}

const Ending* Walk::step_again(const Recomputation::Step& step) {
  const size_t inputs = registers_.size();
  const Modes modes = Modes::current();
  {
    const WithoutDispatchModes unseen;
    Program::Attempt attempt(step.segment->program.get(), registers_);
    if (step.segment->checks.modes == modes && checks_pass(*step.segment, attempt)) {
      const Ending* ending = run_between_hooks(*step.segment, attempt);
      if (ending == nullptr) registers_.resize(inputs);
      if (ending == nullptr) recomputation_->stop_replaying();
      return ending;
    }
  }
  registers_.resize(inputs);
  if (step.segment->program) {
    const WithoutDispatchModes unseen;
    recomputation_->before_plan();
    Recomputation::save_again(step, registers_);
    stop_ = recomputation_->after_plan(true);
  }
  Repetition repetition(*step.segment);
  return record(Keeping::Junctions, &repetition);
}

const Ending* Walk::run_between_hooks(const Segment& segment, Program::Attempt& attempt) {
  const bool will_stop = segment.program && recomputation_->before_plan();
  const Ending* ending =
      run_program(segment, attempt,
                  will_stop && segment.effects.empty() && segment.exit.kind == Exit::Kind::Return);
  if (segment.program) stop_ = recomputation_->after_plan(ending != nullptr);
  if (ending != nullptr) ++segment.notes.replays;
  return ending;
}

}  // namespace firesteel
