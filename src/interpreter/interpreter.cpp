#include "interpreter/interpreter.h"

#include "graph/faults.h"
#include "interpreter/fields.h"
#include "interpreter/open_iterators.h"
#include "interpreter/serializer.h"
#include "policy/policy.h"

namespace firesteel {

Stop describe_failure(const std::exception& error) {
  if (is_out_of_memory(error)) return {};
  if (dynamic_cast<const PythonError*>(&error) == nullptr)
    return Stop("internal_error"_reason, {first_line(error)});
  // Ctrl-C is no failure of ours.
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw PythonError();
  const Ref exception = take_exception();
  if (PyErr_GivenExceptionMatches(exception.get(), PyExc_MemoryError) != 0) return {};
  return Stop("internal_error"_reason, {text_of(checked(PyObject_Repr(exception.get())).get())});
}

Interpreter::Interpreter(Trace* trace, Junction& junction, Registers& registers,
                         std::optional<Interruption>& interruption)
    : recording(registers, junction, trace),
      trace_(trace),
      junction_(junction),
      interruption_(interruption),
      input_count_(static_cast<int32_t>(registers.size())),
      gives_float_(junction.snapshot.awaits_result && PyFloat_Check(registers.back().get())) {}

Recorded Interpreter::run(bool raised, Repetition* repetition) {
  repetition_ = repetition;
  const Clock::time_point start = Clock::now();
  recording.segment().notes.inputs = input_count_;
  recording.locate = [this] { return site_index(); };
  try {
    if (recording.segment().checks.modes.function_modes > 0) recording.take_over_functions();
    restore(raised);
    while (!done_) run_instruction();
  } catch (const std::exception& error) {
    recording.show_overrides();
    const bool has_done_nothing = junction_.snapshot.frames.empty() && tensor_calls_ == 0 &&
                                  !interruption_ &&
                                  Modes::current() == recording.segment().checks.modes;
    if (!has_done_nothing) throw;
    return {.gives_up = describe_failure(error), .site = site()};
  }
  recording.show_overrides();
  if (recording.lets_transformed_escape) spoil_transforms(true);
  recording.segment().notes.recording_seconds =
      std::chrono::duration<float>(Clock::now() - start).count();
  recording.segment().notes.tensor_calls = tensor_calls_;
  recording.segment().notes.ends_at_save = ends_at_save_;
  if (!has_handled_op_) recording.segment().timing.moments = {};
  try {
    if (trace_ != nullptr) weigh_segment();
    if (is_provisional_) trace_ = nullptr;
    if (trace_ != nullptr) recording.compile(*trace_);
  } catch (const std::exception& error) {
    // The work has been done for real, so only the replays are lost.
    give_up(describe_failure(error));
  }
  recorded_.replayable = trace_ != nullptr;
  recorded_.segment = recording.finish();
  return std::move(recorded_);
}

void Interpreter::give_up(Stop stop) {
  recorded_.gives_up = std::move(stop);
  recorded_.site = frames_.empty() ? recording.segment().notes.sites.back() : site();
  trace_ = nullptr;
}

void Interpreter::restore(bool raised) {
  const Snapshot& snapshot = junction_.snapshot;
  if (snapshot.frames.empty()) {
    Call entry = {recording.constant(FIRESTEEL_PRELUDE "entry"_object), {}, snapshot.keywords};
    for (int32_t i = 0; i < input_count_; ++i) entry.arguments.push_back(recording.input(i));
    call(std::move(entry));
    return;
  }
  for (const int32_t index : snapshot.changing_inputs) recording.expect_change_of_input(index);
  // A float that a real call gives is hardly ever the same twice.
  if (gives_float_ || (is_exported() && snapshot.awaits_result))
    recording.expect_change_of_input(input_count_ - 1);
  {
    Restorer restorer(recording, snapshot.blueprint);
    for (const FrameSnapshot& frame : snapshot.frames) {
      Vals slots;
      const size_t variables =
          decode(restorer.value(frame.slots[kFrameCode])->object.get()).variables.size();
      for (const Operand slot : frame.slots) {
        // The first variable is also read by `super()`.
        const bool can_wait = slot.kind == Operand::Kind::Register && slots.size() > kFrameHeader &&
                              slots.size() < kFrameHeader + variables;
        const Val unread = can_wait ? recording.unread_class(slot.index) : Val();
        slots.push_back(unread ? unread : restorer.value(slot));
      }
      push_frame(std::move(slots), frame.next_instruction);
      frames_.back().discards_result = frame.discards_result;
    }
    for (const int32_t index : snapshot.flexible_inputs)
      recording.make_flexible(restorer.value(Operand::in_register(index)));
    for (const Val& object : restorer.objects()) {
      watch_generator(object);
      watch_iterator(recording, object);
    }
    for (const auto& [index, input] : restorer.inputs()) watch_lifetime(input);
  }
  if (raised) {
    if (!snapshot.awaits_result) ++frames_.back().next_instruction;
    if (snapshot.raises_at >= 0) frames_.back().next_instruction = snapshot.raises_at + 1;
    unwind(recording.input(input_count_ - 1), true);
  } else if (snapshot.awaits_result) {
    const Frame& frame = frames_.back();
    const Instruction& next = frame.code->instructions[frame.next_instruction];
    const Val unread =
        next.op == Op::StoreLocal && (next.argument > 0 || frame.code->positional == 0)
            ? recording.unread_class(input_count_ - 1)
            : Val();
    take_result(unread ? unread : recording.input(input_count_ - 1), snapshot.result_sizes);
    watch_lifetime(frames_.back().slots.back());
  }
}

void Interpreter::run_instruction() {
  consumed_.clear();
  recording.place = 0;
  if (!is_within_transform()) transform_frame_ = SIZE_MAX;
  recording.is_atomic = is_within_transform();
  if (ends_at_save_) return exit_before_instruction(frames_.back().next_instruction - 1);
  if (++instructions_ >= next_poll_ && interrupted()) return;
  if (!open_generators_.empty() && close_dropped_generator()) return;
  if (!shields_.empty() && ends_at_shield()) return;
  if (ends_turn_ || has_let_go()) return exit_before_instruction();
  Frame& frame = frames_.back();
  const Instruction& instruction = frame.code->instructions[frame.next_instruction];
  if ((leaves_to_cpython() || frame.left_to_cpython != nullptr) && !frame.hidden &&
      !frame.code->is_generator && instruction.resume_offset >= 0) {
    return hand_over_frame();
  }
  ++frame.next_instruction;
  moment_ += frame.hidden ? 0 : 1;
  nested_calls_ = 0;
  recording.place = reinterpret_cast<uintptr_t>(&instruction);
  if (const std::pair line(frame.code, instruction.line);
      frame.is_users && std::exchange(last_line_, line) != line) {
    site_index();
    recording.note_new_line();
  }
  const auto progress = [&] {
    return std::tuple(frames_.size(),
                      frames_.empty() ? 0 : frames_.back().slots.size() + consumed_.size(),
                      tensor_calls_, done_);
  };
  const auto before = progress();
  const size_t writes_before = recording.writes;
  try {
    may_fail(Fault::Instruction);
    execute(instruction);
  } catch (const NeedsCut&) {
    undo_instruction();
    exit_before_instruction();
  } catch (const std::exception& error) {
    if (progress() != before || std::exchange(has_failed_, true)) throw;
    // CPython takes over at the next place where it can. An instruction that has run out of memory
    // after a write cannot be run again, and so raises as it might in CPython.
    give_up(describe_failure(error));
    if (recording.writes == writes_before || recorded_.gives_up) return undo_instruction();
    raise(PyExc_MemoryError, Vals());
  }
}

void Interpreter::undo_instruction() {
  Frame& frame = frames_.back();
  --frame.next_instruction;
  frame.slots.insert(frame.slots.end(), consumed_.rbegin(), consumed_.rend());
}

bool Interpreter::give(Val result) {
  frames_.back().slots.push_back(std::move(result));
  return true;
}

void Interpreter::push_frame(Vals slots, int32_t next_instruction) {
  const bool hidden = is_prelude(real_globals(slots[kFrameFunction]));
  const Code* code = &decode(slots[kFrameCode]->object.get());
  const bool users = !hidden && is_users(slots[kFrameCode]->object.get());
  const Reason* slow =
      is_slow(slots[kFrameCode]->object.get()) ? &"quicker_in_python"_reason : nullptr;
  frames_.push_back(
      {code, std::move(slots), next_instruction, false, hidden, users, slow, tensor_calls_});
}

void Interpreter::leave_frame(const Val& result) {
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  if (frame.code->is_generator) {
    finish_generator(frame);
    if (const Val& otherwise = frame.slots[kFrameDefault]) {
      give(otherwise);
    } else {
      raise(PyExc_StopIteration, result->is(Py_None) ? Vals() : Vals{result});
    }
  } else if (frames_.empty()) {
    exit_with_value(Exit::Kind::Return, result);
  } else if (!frame.discards_result) {
    give(result);
  }
}

Val Interpreter::globals_of(Frame& frame) {
  Val& globals = frame.slots[kFrameGlobals];
  if (!globals) globals = function_part(recording, frame.slots[kFrameFunction], kGlobals);
  return globals;
}

Val Interpreter::builtins_of(Frame& frame) {
  return function_part(recording, frame.slots[kFrameFunction], kBuiltins);
}

Vals Interpreter::implicit_super_arguments() {
  Frame& frame = frames_.back();
  const Code& code = *frame.code;
  if (code.positional == 0) return {};
  const Val self = code.variables[0] == Variable::Cell ? read_cell(recording, frame.variable(0))
                                                       : frame.variable(0);
  for (size_t i = 0; i < code.variables.size() && self; ++i) {
    if (code.variables[i] != Variable::Free || text_of(code.variable_names[i].get()) != "__class__")
      continue;
    if (const Val owner = read_cell(recording, frame.variable(i))) return {owner, self};
  }
  return {};
}

}  // namespace firesteel
