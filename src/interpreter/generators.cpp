// A virtual generator keeps its frame's slots as its items, and lends them to the frame stack while
// it runs. One that escapes becomes a real CPython generator in the same state. A real one can be
// read into a virtual twin, and is then refilled whenever it is suspended.
#include "bytecode/frames.h"
#include "interpreter/containers.h"
#include "interpreter/fields.h"
#include "interpreter/interpreter.h"
#include "interpreter/protocols.h"

namespace firesteel {
namespace {

GeneratorState state_of(const Val& generator) {
  return static_cast<GeneratorState>(generator->as<VirtualValue>().extent);
}

void set_state(const Val& generator, GeneratorState state) {
  generator->as<VirtualValue>().extent = static_cast<int64_t>(state);
}

// Whether closing it would run any of its code.
bool needs_closing(const Val& generator) {
  return generator->is_virtual(ObjectKind::Generator) &&
         state_of(generator) == GeneratorState::Suspended &&
         decode(generator->items()[kFrameCode]->object.get())
                 .instructions[generator->as<VirtualValue>().position - 1]
                 .handler >= 0;
}

// What a generator needs to be built without its state.
Vals header_of(const Vals& slots) {
  Vals header(kFrameHeader);
  for (const FrameSlot slot : {kFrameCode, kFrameGlobals, kFrameName, kFrameQualifiedName})
    header[slot] = slots[slot];
  return header;
}

constexpr intptr_t kTwin = -1;

void set_twin(Recording& recording, const Val& real, const Val& twin) {
  recording.note_write(real, kTwin);
  std::erase_if(real->as<ObjectValue>().fields,
                [](const Field& field) { return field.key == kTwin; });
  real->keep_field({kTwin, {}, twin});
}

Val read_twin(Recording& recording, const Val& real) {
  const Val read = recording.compute(read_generator_function(), {real, recording.missing()});
  if (!read) return {};
  complete(recording, read);
  Vals parts = read->items();
  std::ranges::replace(parts, recording.missing(), Val());
  Val twin = recording.make(ObjectKind::Generator, &PyGen_Type, Vals(kFrameHeader));
  set_state(twin, GeneratorState(fixed_integer(recording, parts[kPartState]).value()));
  if (state_of(twin) == GeneratorState::Finished) return twin;
  const Code& code = decode(parts[kPartCode]->object.get());
  int64_t& position = twin->as<VirtualValue>().position;
  if (state_of(twin) == GeneratorState::Suspended) {
    position = std::ranges::find(code.instructions, fixed_integer(recording, parts[kPartOffset]),
                                 &Instruction::resume_offset) -
               code.instructions.begin();
  }
  if (!code.is_supported() || position == std::ssize(code.instructions)) return {};
  twin->items()[kFrameFunction] = parts[kPartFunction];
  twin->items()[kFrameCode] = parts[kPartCode];
  twin->items()[kFrameGlobals] = function_part(recording, parts[kPartFunction], kGlobals);
  twin->items()[kFrameHandled] = parts[kPartHandled];
  twin->items().insert(twin->items().end(), parts.begin() + kPartSlots, parts.end());
  return twin;
}

}  // namespace

Val Interpreter::state_of_generator(const Val& generator) {
  if (generator->is_virtual())
    return generator->is_virtual(ObjectKind::Generator) ? generator : Val();
  if (generator->type != &PyGen_Type) return {};
  recording.note_read(generator, kTwin);
  if (const Field* twin = generator->find_field(kTwin)) return twin->value;
  // Most generators from outside load data, for which one real call is best. Only fullgraph has no
  // such call to make.
  Val twin = needs_whole_graph() ? read_twin(recording, generator) : Val();
  if (twin) generator->keep_field({kTwin, {}, twin});
  return twin;
}

bool Interpreter::wake(const Val& generator, const Val& otherwise) {
  const Val state = state_of_generator(generator);
  if (state_of(state) == GeneratorState::Running)
    return !raise(PyExc_ValueError, "generator already executing");
  std::erase(open_generators_, generator);
  Vals slots = state->items();
  slots[kFrameGenerator] = generator;
  slots[kFrameDefault] = otherwise;
  const auto position = static_cast<int32_t>(state->as<VirtualValue>().position);
  // An effect may hold the twin, so that stays as it is.
  const Val running =
      generator == state ? state : recording.make(ObjectKind::Generator, &PyGen_Type);
  running->items() = header_of(slots);
  set_state(running, GeneratorState::Running);
  if (generator != state) {
    for (const Val& slot : std::span(slots).subspan(kFrameHeader)) recording.let_go(slot);
    recording.add_effect(Effect::Kind::Call,
                         {recording.constant(empty_generator_function()), generator});
    set_twin(recording, generator, running);
  }
  push_frame(std::move(slots), position);
  return true;
}

bool Interpreter::resume(const Val& generator, const Val& sent, const Val& otherwise) {
  const GeneratorState state = state_of(state_of_generator(generator));
  if (state == GeneratorState::Finished)
    return otherwise ? give(otherwise) : raise(PyExc_StopIteration, Vals());
  if (state == GeneratorState::Created && !sent->is(Py_None)) {
    return raise(PyExc_TypeError, "can't send non-None value to a just-started generator");
  }
  if (wake(generator, otherwise) && state == GeneratorState::Suspended) give(sent);
  return true;
}

bool Interpreter::throw_into(const Val& generator, const Val& exception) {
  if (state_of(state_of_generator(generator)) != GeneratorState::Finished && !wake(generator, {}))
    return true;
  // Only what the generator itself is handling becomes the context.
  if (frames_.back().slots[kFrameGenerator] == generator && frames_.back().slots[kFrameHandled])
    chain(exception);
  unwind(exception, true);
  return true;
}

void Interpreter::suspend_generator() {
  const Val yielded = pop();
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  const Val owner = std::exchange(frame.slots[kFrameGenerator], {});
  frame.slots[kFrameDefault] = {};
  const Val generator =
      owner->is_virtual() ? owner : recording.make(ObjectKind::Generator, &PyGen_Type);
  generator->items() = std::move(frame.slots);
  generator->as<VirtualValue>().position = frame.next_instruction;
  set_state(generator, GeneratorState::Suspended);
  if (owner->is_virtual()) {
    watch_generator(generator);
  } else {
    recording.add_effect(Effect::Kind::FillGenerator, {owner, generator});
    set_twin(recording, owner, generator);
  }
  give(yielded);
}

void Interpreter::finish_generator(Frame& frame) {
  const Val& owner = frame.slots[kFrameGenerator];
  const Val generator = owner->is_virtual() ? owner
                                            : recording.make(ObjectKind::Generator, &PyGen_Type,
                                                             header_of(frame.slots));
  set_state(generator, GeneratorState::Finished);
  if (owner->is_virtual()) return;
  recording.add_effect(Effect::Kind::FillGenerator, {owner, generator});
  set_twin(recording, owner, generator);
}

void Interpreter::watch_generator(const Val& generator) {
  if (needs_closing(generator)) open_generators_.push_back(generator);
}

bool Interpreter::close_dropped_generator() {
  const auto dropped = std::ranges::find_if(
      open_generators_, [](const Val& generator) { return generator->references == 1; });
  if (dropped == open_generators_.end()) return false;
  const Val generator = std::move(*dropped);
  open_generators_.erase(dropped);
  call(FIRESTEEL_PRELUDE "finalize_generator"_object, {generator});
  frames_.back().discards_result = true;
  return true;
}

}  // namespace firesteel
