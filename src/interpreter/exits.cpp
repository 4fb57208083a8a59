// The ends of a segment: what it builds and writes, and the snapshot from which the next one
// starts.
#include <numeric>

#include "bytecode/frames.h"
#include "interpreter/callees.h"
#include "interpreter/fields.h"
#include "interpreter/interpreter.h"
#include "interpreter/open_iterators.h"
#include "interpreter/overwritten.h"
#include "interpreter/serializer.h"
#include "policy/policy.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

bool is_data(ObjectKind kind) {
  using enum ObjectKind;
  return kind == Instance || kind == Tuple || kind == List || kind == Dict || kind == Set;
}

Exit::Count count_of(const Stop& stop) {
  if (!stop) return Exit::Count::None;
  switch (stop.reason->kind) {
    case Reason::Kind::Branch:
    case Reason::Kind::Direct: return Exit::Count::None;
    case Reason::Kind::FillsCache: return Exit::Count::FillsCache;
    case Reason::Kind::Tolerated: return Exit::Count::Tolerated;
    case Reason::Kind::Forbidden: return Exit::Count::Forbidden;
    default: return Exit::Count::Residual;
  }
}

}  // namespace

void Interpreter::add_effects_so_far(Serializer& serializer, Ending& ending) {
  std::vector<Effect>& effects = ending.effects;
  const auto add = [&](const Recording::PendingEffect& effect) {
    const bool is_call = effect.kind == Effect::Kind::Call;
    Invocation operands = {
        is_call ? serializer.operand(effect.operands[0]) : Operand(), {}, effect.keywords};
    operands.arguments = serializer.operands(std::span(effect.operands).subspan(is_call ? 1 : 0));
    effects.push_back({effect.kind, std::move(operands), effect.site});
  };
  std::ranges::for_each(without_overwritten(recording), add);
  if (const auto& functions = recording.functions) {
    ending.overrides = functions->overrides;
    if (functions->modes != functions->modes_at_start) {
      add({Effect::Kind::Call,
           {recording.constant(FIRESTEEL_PRELUDE "set_function_modes"_object),
            recording.tuple(functions->modes)}});
    }
  }
  if (const bool grad = Modes::current().grad; grad != recording.segment().checks.modes.grad) {
    add({Effect::Kind::Call,
         {recording.constant("torch._C:_set_grad_enabled"_object), recording.boolean(grad)}});
  }
}

void Interpreter::add_effects(Serializer& serializer, bool returns) {
  done_ = true;
  recording.place = 0;
  if (is_within_transform()) spoil_transforms(true);
  check_for_effects_after_saves(returns);
  add_effects_so_far(serializer, recording.segment());
}

void Interpreter::exit_with_value(Exit::Kind kind, const Val& value) {
  // CPython closes these when it finds them unreachable.
  for (const Val& generator : open_generators_)
    recording.add_effect(Effect::Kind::Build, {generator});
  Serializer serializer(recording);
  add_effects(serializer, kind == Exit::Kind::Return);
  Exit& exit = recording.segment().exit;
  exit.kind = kind;
  exit.value = serializer.operand(value);
}

void Interpreter::exit_before_instruction(int32_t raises_at) {
  Serializer serializer(recording);
  add_effects(serializer);
  recording.segment().exit.kind = Exit::Kind::Continue;
  recording.segment().exit.site = site();
  link_next_junction(serializer, false, raises_at);
}

bool Interpreter::exit_with_call(const Call& call, Stop stop, bool reads_frames,
                                 const Val& handled) {
  if (is_within_transform() && stop) {
    const Exit::Count own = count_of(stop);
    // What fullgraph refuses has to be met again, and not hidden in a call of the transform.
    if (own == Exit::Count::FillsCache || (own == Exit::Count::Residual && needs_whole_graph()))
      spoil_transforms(false);
    if (own == Exit::Count::None)
      stop = Stop("transform_ends_graph"_reason, {describe_callee(call)});
  }
  const Exit::Count count = count_of(stop);
  if (count == Exit::Count::None) recording.note_direct_call(call);
  Serializer serializer(recording);
  add_effects(serializer);
  Exit& exit = recording.segment().exit;
  exit.kind = Exit::Kind::Call;
  exit.call = serializer.invocation(call);
  exit.handled = serializer.operand(handled ? handled : innermost_handled());
  const bool is_everything =
      count == Exit::Count::Residual && frames_.size() == 1 && junction_.snapshot.frames.empty();
  exit.count = is_everything ? Exit::Count::Fallback : count;
  exit.site = site();
  exit.stop = std::move(stop);
  for (Frame& frame : frames_) {
    if (reads_frames && !frame.hidden)
      serializer.operands(
          std::span(frame.slots).subspan(kFrameHeader, frame.code->variables.size()));
  }
  link_next_junction(serializer, true);
  exit.frames = visible_frames(serializer);
  return true;
}

bool Interpreter::call_has_ended(const Call& call, Ref outcome, bool raised, const Reason& reason) {
  recorded_.outcome = {std::move(outcome), raised};
  return call_for_real(call, reason);
}

LinkedFrames Interpreter::innermost_frame() {
  const auto visible = std::find_if(frames_.rbegin(), frames_.rend(),
                                    [](const Frame& frame) { return !frame.hidden; });
  LinkedFrames frames;
  if (visible != frames_.rend()) {
    frames.push(make_frame(visible->slots[kFrameCode]->object.get(),
                           real_globals(visible->slots[kFrameFunction]), visible->current().offset,
                           {}));
  }
  return frames;
}

void Interpreter::hand_over_frame() {
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  globals_of(frame);
  const Val handled = frame.slots[kFrameHandled], code = frame.slots[kFrameCode];
  const Val activation =
      recording.make(ObjectKind::Activation, &PyFrame_Type, std::move(frame.slots));
  activation->as<VirtualValue>().position = frame.next_instruction;
  const Call finish = {recording.constant(run_frame_function()), {activation}};
  Exit& exit = recording.segment().exit;
  exit.hands_over = true;
  if (leaves_to_cpython()) {
    exit_with_call(finish, {}, false, handled);
    return;
  }
  exit_with_call(finish,
                 Stop(*frame.left_to_cpython, {"the rest of " + name_of_code(code->object.get())}),
                 false, handled);
  exit.site = {code->object, frame.current().line};
}

std::vector<VisibleFrame> Interpreter::visible_frames(Serializer& serializer) {
  std::vector<VisibleFrame> frames;
  for (Frame& frame : frames_) {
    if (frame.hidden) continue;
    VisibleFrame visible = {serializer.operand(frame.slots[kFrameCode]),
                            serializer.operand(globals_of(frame)), frame.current().offset};
    for (size_t i = 0; i < frame.code->variables.size(); ++i) {
      const Val& variable = frame.variable(i);
      const bool is_real = variable && (!variable->is_virtual() || serializer.has(variable));
      visible.variables.push_back(is_real ? serializer.operand(variable) : Operand());
    }
    frames.push_back(std::move(visible));
  }
  return frames;
}

void Interpreter::link_next_junction(Serializer& serializer, bool awaits_result,
                                     int32_t raises_at) {
  check_for_exit_in_cleanup();
  Exit& exit = recording.segment().exit;
  Vals held;
  const auto take_snapshot = [&](bool scalars_are_inputs) {
    Snapshot snapshot = {
        .awaits_result = awaits_result, .raises_at = raises_at, .result_sizes = result_sizes_};
    shadow_iterators(recording, serializer);
    exit.carried.clear();
    Serializer state(serializer, snapshot.blueprint, exit.carried, scalars_are_inputs);
    for (Frame& frame : frames_) {
      if (!frame.hidden) globals_of(frame);
      snapshot.frames.push_back(
          {state.operands(frame.slots), frame.next_instruction, frame.discards_result});
    }
    snapshot.changing_inputs = state.changing_inputs();
    snapshot.flexible_inputs = state.flexible_inputs();
    if (trace_ == nullptr) held = state.entered();
    return snapshot;
  };
  const bool is_cycle = is_in_cycle();
  if (is_cycle) build_what_cycles_fill(serializer);
  Snapshot snapshot = take_snapshot(is_cycle);
  // So that the second turn serves for all, whichever numbers turn out to change.
  if (is_cycle && is_exported()) {
    snapshot.changing_inputs.resize(exit.carried.size());
    std::iota(snapshot.changing_inputs.begin(), snapshot.changing_inputs.end(), 0);
  }
  if (trace_ == nullptr) {
    // Generators and the prelude's frames are never handed over. Data that they pile up would be
    // copied at every exit, so it becomes real.
    if (held.size() > limits::kValuesInLooseSnapshot) {
      for (const Val& value : held) {
        if (value->is_virtual() && is_data(value->as<VirtualValue>().kind))
          serializer.operand(value);
      }
      snapshot = take_snapshot(false);
    }
    recorded_.loose_junction = std::make_unique<Junction>(Junction{std::move(snapshot)});
    exit.next = recorded_.loose_junction.get();
    return;
  }
  const size_t similar = trace_->snapshots_at(snapshot);
  exit.next = trace_->find(snapshot);
  if (exit.next == nullptr && similar >= limits::kSnapshotsWithScalars) {
    snapshot = take_snapshot(true);
    exit.next = trace_->find(snapshot);
  }
  if (exit.next == nullptr && similar >= limits::kSnapshotsWithContainers) {
    for (const Frame& frame : frames_) {
      for (const Val& slot : frame.slots) {
        const bool grows_or_advances =
            slot && slot->is_virtual() &&
            (slot->category == Category::List || slot->category == Category::Dict ||
             slot->category == Category::Set || slot->is_virtual(ObjectKind::Iterator) ||
             slot->is_virtual(ObjectKind::Shadow));
        if (grows_or_advances) serializer.operand(slot);
      }
    }
    snapshot = take_snapshot(true);
    exit.next = trace_->find(snapshot);
  }
  if (exit.next == nullptr) exit.next = &trace_->add(std::move(snapshot));
}

}  // namespace firesteel
