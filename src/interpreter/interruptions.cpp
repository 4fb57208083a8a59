// Ends a segment wherever a replay could otherwise be interrupted in a way that eager cannot: by
// another thread, by a signal, or by a lack of memory.
//
// A plan of which nothing shows yet can be abandoned, and its work done again up to the op that was
// stopped. So all of this is about graphs that have drawn random numbers or written to an input.
#include "bytecode/eval_loop.h"
#include "interpreter/interpreter.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

bool is_handler(const Shield& shield) { return shield.kind != Shield::Kind::Finally; }

}  // namespace

bool Interpreter::is_interrupted_at(const Call& call) {
  if (!interruption_ || moment_ < interruption_->moment) return false;
  Ref error = std::move(interruption_->error);
  interruption_.reset();
  if (!error) throw NeedsCut();  // Signals are handled between two segments.
  return call_has_ended(call, std::move(error), true);
}

void Interpreter::prepare_for_op() {
  if (is_within_transform()) return;
  if (holds_much_in_vain()) throw NeedsCut();
  recording.prepare_for_op();
  if (trace_ == nullptr) return;
  std::vector<Shield> shields = shields_of(frames_);
  if (recording.graph().has_irreversible_work()) {
    const auto needs_new_graph = [&](const Shield& shield) {
      return shield.kind == Shield::Kind::HandlerOfMemoryErrors ||
             (is_handler(shield) && std::ranges::find(shields_, shield) == shields_.end());
    };
    const std::chrono::duration<double> unstoppable = Clock::now() - last_stoppable_;
    const bool is_in_long_loop = std::ranges::any_of(frames_, [](const Frame& frame) {
      return frame.is_users && frame.turns >= limits::kTurnsOfLongLoop;
    });
    if (std::ranges::any_of(shields, needs_new_graph) ||
        unstoppable.count() >
            (is_in_long_loop ? limits::kSecondsInLongLoop : limits::kSecondsWithoutSignals))
      throw NeedsCut();
  } else {
    recording.segment().timing.first_irreversible = moment_;
    last_stoppable_ = Clock::now();
  }
  shields_ = std::move(shields);
}

void Interpreter::locate_op(GraphRecorder::Call& call) {
  std::vector<Site>& sites = recording.segment().notes.sites;
  call.has_own_site = std::ranges::any_of(shields_, is_handler) && sites.size() <= UINT16_MAX;
  if (call.has_own_site) sites.push_back(site());
  call.site = call.has_own_site ? static_cast<uint16_t>(sites.size() - 1) : site_index();
  has_handled_op_ |= call.has_own_site;
  std::vector<uint32_t>& moments = recording.segment().timing.moments;
  moments.resize(sites.size());
  if (moments[call.site] == 0) moments[call.site] = moment_;
}

// A signal that came during the plan is handled after it, which must still be inside the statement.
bool Interpreter::ends_at_shield() {
  if (!recording.graph().has_irreversible_work()) return false;
  for (size_t i = 0; i < shields_.size();) {
    const Shield shield = shields_[i];
    const bool is_open = shield.frame < frames_.size() && frames_[shield.frame].code == shield.code;
    if (is_open &&
        (shield.frame + 1 < frames_.size() || shield.covers(frames_.back().next_instruction))) {
      ++i;
      continue;
    }
    shields_.erase(shields_.begin() + static_cast<ptrdiff_t>(i));
    if (!is_open || trace_ == nullptr) continue;
    if (is_handler(shield) || trace_->cuts.contains(shield.place())) {
      exit_before_instruction(shield.last_instruction());
      return true;
    }
    cleanups_.push_back(shield);
  }
  return false;
}

// Most `finally` clauses lie whole in their segment. In the middle of one, such a signal would skip
// the rest of it, so the next recording ends before it.
void Interpreter::check_for_exit_in_cleanup() {
  for (const Shield& cleanup : cleanups_) {
    if (trace_ == nullptr || cleanup.frame >= frames_.size()) continue;
    const Frame& frame = frames_[cleanup.frame];
    if (frame.code != cleanup.code || !cleanup.has_in_its_handler(frame.current().line)) continue;
    trace_->cuts.insert(cleanup.place());
    is_provisional_ = true;
  }
}

bool Interpreter::interrupted() {
  // Only where CPython too could be between two instructions.
  const Frame& frame = frames_.back();
  if (frame.code->instructions[frame.next_instruction].resume_offset < 0) return false;
  constexpr size_t kPollInterval = 4096;
  next_poll_ = instructions_ + kPollInterval;
  if (trace_ != nullptr && (instructions_ > limits::kInstructionsInSegment ||
                            recording.graph().size() > limits::kNodesInGraph)) {
    give_up(Stop("segment_too_long"_reason));
  }
  if (interruption_ || !signal_is_pending(PyThreadState_Get())) return false;
  // The handler runs at the exit. A cut that chance has placed is kept only if it keeps coming.
  if (trace_ != nullptr && trace_->recordings_lost_to_signals++ < limits::kRecordingsLostToSignals)
    trace_ = nullptr;
  exit_before_instruction();
  return true;
}

}  // namespace firesteel
