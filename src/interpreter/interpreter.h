// Runs Python from a junction to the end of one segment, for real, and records it.
//
// No state lives on the C++ stack between two instructions. Whatever takes several calls, such as
// `sum` over a generator, is a function of the prelude, so a snapshot can be taken anywhere.
#pragma once

#include <optional>

#include "bytecode/code.h"
#include "bytecode/frames.h"
#include "interpreter/recording.h"

namespace firesteel {

class Serializer;

struct Recorded {
  // Null if the interpreter has failed before it did anything, so that CPython can take the call.
  std::unique_ptr<Segment> segment;
  bool replayable = false;
  // If not empty, why nothing more should be recorded, and where that showed.
  std::string gives_up;
  Site site;
  bool is_too_deep = false;  // A call was residual only for its depth.
  // The exit's junction, where the trace does not own it.
  std::unique_ptr<Junction> loose_junction;
  // Set if the exit's call has been made already, or a signal handler has raised.
  struct Outcome {
    Ref object;
    bool raised = false;
  };
  std::optional<Outcome> outcome;
};

// To follow "because"; empty for a lack of memory, which may pass and is no reason to give up.
// Takes the error of a PythonError, or throws again if it must not be caught.
std::string describe_failure(const std::exception& error);

class Interpreter {
 public:
  // Without a trace nothing is kept: open frames are handed to CPython as soon as they can be.
  // An `interruption` is taken, and raised in place of the first tensor op.
  Interpreter(Trace* trace, Junction& junction, Registers& registers, Ref& interruption);

  // `raised` says that the last input is an exception, not a result.
  Recorded run(bool raised);

  // A model ends with exactly one of the following. They return true, for its convenience.
  bool give(Val result);
  bool call(Call call);
  bool call(Val callee, Vals arguments) { return call({std::move(callee), std::move(arguments)}); }
  bool call(PyObject* callee, Vals arguments) {
    return call(heap.constant(callee), std::move(arguments));
  }
  // Gives the same arguments to a function of the prelude. False if they do not fit it.
  bool forward(PyObject* function, const Call& call);
  bool raise(const Val& exception);
  bool raise(PyObject* type, Vals arguments) {
    return raise(heap.make(ObjectKind::Instance, as_type(type), std::move(arguments)));
  }
  bool raise(PyObject* type, std::string_view message) {
    return raise(type, {heap.string(message)});
  }
  // End the segment with a real call: one that runs none of the program's Python, or any call.
  bool call_directly(const Call& call) {
    return call_residual(call, "is called directly", Exit::Count::None);
  }
  bool call_residual(const Call& call, std::string_view why = "is not captured",
                     Exit::Count count = Exit::Count::Residual);
  // The same for a call that has been made already, and has given `outcome`.
  bool call_has_ended(const Call& call, Ref outcome, bool raised,
                      std::string_view why = "ends a graph", Exit::Count count = Exit::Count::None);
  bool call_tensor_op(const Call& call);
  bool call_tensor_op_directly(const Call& call);
  bool call_collective(const Call& call, const Vals& tensors);
  // With `otherwise`, a generator that ends gives that instead of raising StopIteration.
  bool resume(const Val& generator, const Val& sent, const Val& otherwise);
  bool throw_into(const Val& generator, const Val& exception);

  // The exception being handled, or None.
  Val handled_exception();
  // The arguments that super() takes from the innermost frame; empty if there are none.
  Vals implicit_super_arguments();
  // A real frame for a call that is made at once, so that its warnings name the right line.
  LinkedFrames innermost_frame();
  Val globals() { return globals_of(frames_.back()); }
  Val builtins() { return builtins_of(frames_.back()); }

  Recording heap;

 private:
  struct Frame {
    const Code* code = nullptr;
    Vals slots;  // By FrameSlot.
    int32_t next_instruction = 0;
    bool discards_result = false;
    bool hidden = false;  // The prelude's.
    bool is_users = false;

    Val& variable(size_t index) { return slots[kFrameHeader + index]; }
    [[nodiscard]] const Instruction& current() const {
      return code->instructions[std::max(next_instruction - 1, 0)];
    }
  };

  // interpreter.cpp
  void restore(bool raised);
  void step();
  void stop_recording(std::string reason);
  void undo_instruction();
  void push_frame(Vals slots, int32_t next_instruction);
  void leave_frame(const Val& result);
  Val globals_of(Frame& frame);
  Val builtins_of(Frame& frame);
  bool interrupted();
  [[nodiscard]] bool leaves_to_cpython() const { return trace_ == nullptr && !interruption_; }
  void watch_finalizer(const Val& input);
  bool dropped_finalizable();

  // instructions.cpp
  void execute(const Instruction& instruction);
  void access_variable(const Instruction& instruction);
  void access_global(const Instruction& instruction);
  void jump(const Instruction& instruction);
  void build(const Instruction& instruction);
  void make_function();
  void set_function_part(int32_t flag);
  void call_from_stack(const Instruction& instruction);
  void call_unpacked();
  Val pop();
  Vals pop(size_t count);

  // tensor_calls.cpp
  GraphRecorder::Call call_on(const Vals& tensors, const Call& call,
                              std::span<const Ref> arguments);
  void take_result(const Val& result, ResultSizes sizes);

  // calls.cpp
  bool call_function(const Call& call);
  bool call_builtin(const Call& call);
  bool call_object(Call call);
  std::optional<bool> call_marked(const Call& call);
  bool enter(const Call& call, const Val& code);

  // exceptions.cpp
  Val innermost_handled();
  [[nodiscard]] bool may_catch() const;
  void unwind(Val exception, bool is_new_here);
  void add_traceback(const Val& exception, Frame& frame);
  void chain(const Val& exception);

  // generators.cpp
  bool wake(const Val& generator, const Val& otherwise);
  void suspend_generator();
  void finish_generator(Frame& frame);
  void watch_generator(const Val& generator);
  bool close_dropped_generator();

  // exits.cpp
  bool exit_with_call(const Call& call, Exit::Count count, std::string callee, std::string reason,
                      bool reads_frames = false, const Val& handled = {});
  void exit_with_value(Exit::Kind kind, const Val& value);
  void exit_before_instruction();
  void hand_over_frame();
  void add_effects(Serializer& serializer);
  void add_visible_frames(Serializer& serializer);
  void link_next_junction(Serializer& serializer, bool awaits_result);

  // sites.cpp
  [[nodiscard]] Site site() const;
  uint16_t site_index();

  Trace* trace_;
  Junction& junction_;
  Ref& interruption_;
  const int32_t input_count_;
  const bool gives_float_;
  std::vector<Frame> frames_;
  Vals consumed_;  // What the present instruction has popped, last first.
  Vals open_generators_;
  Vals finalizable_;  // Inputs whose death runs code, and so ends the segment.
  Val ambient_exception_;
  ResultSizes result_sizes_ = ResultSizes::Fixed;  // Of the exit's call.
  size_t instructions_ = 0;
  size_t next_poll_ = 64;  // For signals and limits. Every segment gets some way first.
  size_t tensor_calls_ = 0;
  std::map<std::pair<const PyObject*, int32_t>, uint16_t> site_indices_;
  std::pair<const Code*, int32_t> last_line_;
  bool has_failed_ = false;
  bool done_ = false;
  Recorded recorded_;
};

}  // namespace firesteel
