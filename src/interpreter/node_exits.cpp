// Exits from the middle of a plan, for an op that may raise after a random draw or a write.
//
// Such a plan cannot be run again, so the op gets what a direct call in its place would have had:
// the effects so far, and a snapshot to go on from. Each tensor in those has to exist when the op
// starts, which costs memory and fusion. So an exit that can only raise leaves out the variables of
// the frames that its error passes straight through. That is mostly all of them.
#include <c10/util/ScopeExit.h>

#include "interpreter/interpreter.h"
#include "interpreter/open_iterators.h"
#include "interpreter/serializer.h"
#include "trace/limits.h"

namespace firesteel {

uint64_t Interpreter::place_in_all_frames() const {
  uint64_t place = 0;
  for (const Frame& frame : frames_)
    place = combine_hashes(place, reinterpret_cast<uintptr_t>(&frame.current()));
  return place;
}

bool Interpreter::may_have_node_exit() {
  // A back end runs all of a graph or none of it, and has errors of its own.
  if (trace_ == nullptr || trace_->settings.backend ||
      recording.segment().checks.modes.under_checkpoint ||
      size_of_node_exits_ > limits::kSizeOfNodeExits)
    return false;
  if (turns_with_exits_.empty() && trace_->cuts.empty()) return true;
  const uint64_t place = place_in_all_frames();
  if (const auto found = turns_with_exits_.find(place);
      found != turns_with_exits_.end() && found->second.inputs == recording.graph().input_count()) {
    const Turns& turns = found->second;
    if (turns.count >= limits::kTurnsWithNodeExits ||
        !recording.segment().notes.range_tests.empty() ||
        recording.graph().size() - turns.first_node > limits::kNodesInTurnsWithExits)
      trace_->cuts.insert(place);
  }
  return !trace_->cuts.contains(place);
}

void Interpreter::add_node_exit(const Call& call, GraphRecorder::ExitKind kind) {
  Turns& turns = turns_with_exits_[place_in_all_frames()];
  if (turns.count++ == 0 || turns.inputs != recording.graph().input_count())
    turns = {recording.graph().input_count(), recording.graph().size(), 1};

  // The segment goes on, so what an exit loads is no part of the present instruction.
  const uint64_t place = std::exchange(recording.place, 0);
  NodeExit& node_exit = recording.segment().node_exits.emplace_back();
  Serializer serializer(recording, node_exit);
  add_effects_so_far(serializer, node_exit);
  Exit& exit = node_exit.exit;
  exit.kind = Exit::Kind::Continue;
  exit.site = site();
  exit.handled = serializer.operand(innermost_handled());
  size_t whole_frames = frames_.size();
  if (kind == GraphRecorder::ExitKind::RepeatsCall) {
    exit.kind = Exit::Kind::Call;
    exit.call = serializer.invocation(call);
  } else if (open_generators_.empty()) {
    while (whole_frames > 0 && frames_[whole_frames - 1].current().handler < 0) --whole_frames;
  }
  Snapshot snapshot = snapshot_for_node_exit(serializer, exit, whole_frames);
  if (exit.kind == Exit::Kind::Call) exit.frames = visible_frames(serializer);
  size_of_node_exits_ += node_exit.size() + snapshot.blueprint.objects.size();
  exit.next = trace_->find(snapshot);
  if (exit.next == nullptr) exit.next = &trace_->add(std::move(snapshot));
  recording.place = place;
}

Snapshot Interpreter::snapshot_for_node_exit(Serializer& serializer, Exit& exit,
                                             size_t whole_frames) {
  const Vals shadowed = whole_frames > 0 ? shadow_iterators(recording, serializer) : Vals();
  const auto undo = c10::make_scope_exit([&] { std::ranges::for_each(shadowed, drop_shadow); });
  Snapshot snapshot = {.awaits_result = true, .result_sizes = ResultSizes::MayVary};
  Serializer state(serializer, snapshot.blueprint, exit.carried, false);
  for (Frame& frame : frames_) {
    if (!frame.hidden) globals_of(frame);
    const bool is_whole = snapshot.frames.size() < whole_frames;
    std::vector<Operand> slots = state.operands(
        std::span(frame.slots).first(is_whole ? frame.slots.size() : size_t{kFrameHeader}));
    if (!is_whole) slots.resize(kFrameHeader + frame.code->variables.size());
    snapshot.frames.push_back({std::move(slots), frame.next_instruction, frame.discards_result});
  }
  snapshot.changing_inputs = state.changing_inputs();
  snapshot.flexible_inputs = state.flexible_inputs();
  return snapshot;
}

}  // namespace firesteel
