// A virtual generator keeps its frame's slots as its items, and lends them to the frame stack while
// it runs. One that escapes becomes a real CPython generator in the same state.
#include "bytecode/frames.h"
#include "interpreter/interpreter.h"

namespace firesteel {
namespace {

GeneratorState state_of(const Val& generator) {
  return static_cast<GeneratorState>(generator->extent);
}

void set_state(const Val& generator, GeneratorState state) {
  generator->extent = static_cast<int64_t>(state);
}

// Whether closing it would run any of its code.
bool needs_closing(const Val& generator) {
  return generator->is_virtual(ObjectKind::Generator) &&
         state_of(generator) == GeneratorState::Suspended &&
         decode(generator->items[kFrameCode]->object.get())
                 .instructions[generator->position - 1]
                 .handler >= 0;
}

// What a generator needs to be built without its state.
Vals header_of(const Vals& slots) {
  Vals header(kFrameHeader);
  for (const FrameSlot slot : {kFrameCode, kFrameGlobals, kFrameName, kFrameQualifiedName})
    header[slot] = slots[slot];
  return header;
}

}  // namespace

bool Interpreter::wake(const Val& generator, const Val& otherwise) {
  if (state_of(generator) == GeneratorState::Running)
    return !raise(PyExc_ValueError, "generator already executing");
  std::erase(open_generators_, generator);
  Vals slots = std::exchange(generator->items, header_of(generator->items));
  slots[kFrameGenerator] = generator;
  slots[kFrameDefault] = otherwise;
  push_frame(std::move(slots), static_cast<int32_t>(generator->position));
  set_state(generator, GeneratorState::Running);
  return true;
}

bool Interpreter::resume(const Val& generator, const Val& sent, const Val& otherwise) {
  const GeneratorState state = state_of(generator);
  if (state == GeneratorState::Finished)
    return otherwise ? give(otherwise) : raise(PyExc_StopIteration, Vals());
  if (state == GeneratorState::Created && !sent->is(Py_None)) {
    return raise(PyExc_TypeError, "can't send non-None value to a just-started generator");
  }
  if (wake(generator, otherwise) && state == GeneratorState::Suspended) give(sent);
  return true;
}

bool Interpreter::throw_into(const Val& generator, const Val& exception) {
  if (state_of(generator) != GeneratorState::Finished && !wake(generator, {})) return true;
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
  const Val generator = owner->is_virtual() ? owner : heap.make(ObjectKind::Generator, &PyGen_Type);
  generator->items = std::move(frame.slots);
  generator->position = frame.next_instruction;
  set_state(generator, GeneratorState::Suspended);
  if (owner->is_virtual()) {
    watch_generator(generator);
  } else {
    heap.add_effect(Effect::Kind::FillGenerator, {owner, generator});
  }
  give(yielded);
}

void Interpreter::finish_generator(Frame& frame) {
  const Val& owner = frame.slots[kFrameGenerator];
  const Val generator = owner->is_virtual()
                            ? owner
                            : heap.make(ObjectKind::Generator, &PyGen_Type, header_of(frame.slots));
  set_state(generator, GeneratorState::Finished);
  if (!owner->is_virtual()) heap.add_effect(Effect::Kind::FillGenerator, {owner, generator});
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
