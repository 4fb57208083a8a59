// Runs Python from a junction to the end of one segment, for real, and records it.
//
// No state lives on the C++ stack between two instructions. Whatever takes several calls, such as
// `sum` over a generator, is a function of the prelude, so a snapshot can be taken anywhere.
#pragma once

#include <chrono>
#include <optional>

#include "bytecode/frames.h"
#include "interpreter/recording.h"
#include "interpreter/shields.h"
#include "ops/unseen.h"

namespace firesteel {

class ArgumentScan;
class Serializer;

struct Recorded {
  // Null if the interpreter has failed before it did anything, so that CPython can take the call.
  std::unique_ptr<Segment> segment;
  bool replayable = false;
  // If set, why nothing more should be recorded, and where that showed.
  Stop gives_up;
  Site site;
  bool is_too_deep = false;  // A call was residual only for its depth.
  // The exit's junction, where the trace does not own it.
  std::unique_ptr<Junction> loose_junction;
  // Set if the exit's call has been made already.
  struct Outcome {
    Ref object;
    bool raised = false;
  };
  std::optional<Outcome> outcome;
};

// What has stopped a plan. The interpreter does the work again up to the first op at or after the
// moment, and raises the error in its place or, without one, lets signals be handled there.
struct Interruption {
  Ref error;
  uint32_t moment = 0;  // As in Timing.
};

// A segment whose plan has just run for a checkpoint, on what it had in the first run. The
// interpreter does its work unseen by torch, and ends where it did.
struct Repetition {
  explicit Repetition(const Segment& segment) : of(segment) {}
  const Segment& of;
  std::optional<Unseen> unseen{std::in_place};
};

// Unset for a lack of memory, which may pass and is no reason to give up.
// Takes the error of a PythonError, or throws again if it must not be caught.
Stop describe_failure(const std::exception& error);

class Interpreter {
 public:
  // Without a trace nothing is kept: open frames are handed to CPython as soon as they can be.
  // An `interruption` is taken when its moment has come.
  Interpreter(Trace* trace, Junction& junction, Registers& registers,
              std::optional<Interruption>& interruption);

  // `raised` says that the last input is an exception, not a result.
  Recorded run(bool raised, Repetition* repetition = nullptr);
  [[nodiscard]] bool is_exported() const {
    return trace_ != nullptr && trace_->settings.is_exported;
  }

  // A substitute ends with exactly one of the following. They return true, for its convenience.
  bool give(Val result);
  bool call(Call call);
  bool call(Val callee, Vals arguments) { return call({std::move(callee), std::move(arguments)}); }
  bool call(PyObject* callee, Vals arguments) {
    return call(recording.constant(callee), std::move(arguments));
  }
  // Gives the same arguments to a function of the prelude. False if they do not fit it.
  bool forward(PyObject* function, const Call& call);
  bool raise(const Val& exception);
  bool raise(PyObject* type, Vals arguments) {
    return raise(recording.make(ObjectKind::Instance, as_type(type), std::move(arguments)));
  }
  bool raise(PyObject* type, std::string_view message) {
    return raise(type, {recording.string(message)});
  }
  // Ends the segment with a real call. The callee and `detail` fill the reason's message.
  bool call_for_real(const Call& call, const Reason& reason, std::string_view detail = {});
  // The same for a call that runs none of the program's Python.
  bool call_directly(const Call& call) { return call_for_real(call, "direct_call"_reason); }
  bool call_on_bulk(const Call& call) { return call_for_real(call, "bulk_data"_reason); }
  // The same for a call that is not captured. `attribute` is the one that it reads, if any.
  bool call_residual(const Call& call, std::string_view attribute = {});
  // The same for a call that has been made already, and has given `outcome`.
  bool call_has_ended(const Call& call, Ref outcome, bool raised,
                      const Reason& reason = "ends_graph"_reason);
  bool call_tensor_op(const Call& call);
  bool call_tensor_op_directly(const Call& call);
  // Records a call of an op of ours that has no effects, and lets its result be `tensor` from now
  // on. False, with nothing changed, if the graph cannot hold it.
  bool replace_tensor(const Val& tensor, const Call& call);
  bool call_collective(const Call& call, const Vals& tensors);
  // A virtual generator in the state of this one: itself, if it is virtual. Null if only CPython is
  // to run it.
  Val state_of_generator(const Val& generator);
  // With `otherwise`, a generator that ends gives that instead of raising StopIteration.
  bool resume(const Val& generator, const Val& sent, const Val& otherwise);
  bool throw_into(const Val& generator, const Val& exception);

  // If each call would find the container longer, and so need a recording, has CPython finish the
  // frame that is about to loop over it.
  bool leaves_loop_to_cpython(const Val& container);

  // Guards the sizes and numbers that would change. False if too many recordings have done so.
  bool pin(std::span<const Val> values);
  [[nodiscard]] bool is_within_transform() const { return transform_frame_ < frames_.size(); }
  // Whether ops are as plain as can be: no mode, no transform and no `__torch_function__` of these
  // values would see one that the program does not make.
  bool has_plain_ops(std::span<const Val> values = {});

  // Whether the loop that is about to start has had another length before.
  bool has_other_length(PyObject* length);
  // Whether it is a list or tuple of tensors from outside, which has had several lengths.
  bool is_changing_batch(const Val& sequence);
  // If a `for` statement is asking for its next item, lets each of its turns start at one junction.
  void make_loop_a_cycle();

  // Null if nothing is being kept.
  [[nodiscard]] Trace* trace() const { return trace_; }
  size_t gradients_in_graph = 0;
  bool has_fused_backward = false;  // Of a custom autograd function.

  // Whether the program is about to discard what the present call gives.
  [[nodiscard]] bool drops_result() const {
    const Frame& frame = frames_.back();
    return !frame.hidden && frame.code->instructions[frame.next_instruction].op == Op::Pop;
  }
  [[nodiscard]] bool needs_whole_graph() const { return trace_ != nullptr && trace_->fullgraph; }

  // The exception being handled, or None.
  Val handled_exception();
  // The arguments that super() takes from the innermost frame; empty if there are none.
  Vals implicit_super_arguments();
  // A real frame for a call that is made at once, so that its warnings name the right line.
  LinkedFrames innermost_frame();
  Val globals() { return globals_of(frames_.back()); }
  Val builtins() { return builtins_of(frames_.back()); }

  Recording recording;

 private:
  using Clock = std::chrono::steady_clock;

  // interpreter.cpp
  void restore(bool raised);
  void run_instruction();
  void give_up(Stop stop);
  void undo_instruction();
  void push_frame(Vals slots, int32_t next_instruction);
  void leave_frame(const Val& result);
  Val globals_of(Frame& frame);
  Val builtins_of(Frame& frame);
  [[nodiscard]] bool leaves_to_cpython() const { return trace_ == nullptr && !interruption_; }

  // interruptions.cpp
  bool interrupted();
  bool is_interrupted_at(const Call& call);
  void prepare_for_op();
  void locate_op(GraphRecorder::Call& call);
  bool ends_at_shield();
  void check_for_exit_in_cleanup();

  // lifetimes.cpp
  void watch_lifetime(const Val& input);
  [[nodiscard]] bool has_let_go() const;
  [[nodiscard]] bool holds_much_in_vain() const;

  // transforms.cpp
  bool call_transform(const Call& call, const Val& code);
  void spoil_transforms(bool for_good);

  // checkpoints.cpp
  bool call_checkpoint(const Call& call);
  // Records the op, with all that a checkpoint around it needs to know.
  GraphRecorder::Outcome record_for_checkpoint(GraphRecorder::Call& call);
  void note_saves(bool has_saved, bool writes_outside);
  void check_for_effects_after_saves(bool returns);

  // cycles.cpp
  void note_jump(const Instruction& instruction, bool is_taken);
  [[nodiscard]] bool joins_list_of_exported_cycle(const Call& call) const;
  void add_cycle(const Loop& loop);
  [[nodiscard]] bool is_in_cycle(const Frame& frame) const;
  [[nodiscard]] bool is_in_cycle() const;
  void build_what_cycles_fill(Serializer& serializer);

  // worth.cpp
  [[nodiscard]] bool is_slow(PyObject* code) const;
  void weigh_segment();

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
  GraphRecorder::Outcome record_op(const Call& call, ArgumentScan& scan);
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
  bool exit_with_call(const Call& call, Stop stop, bool reads_frames = false,
                      const Val& handled = {});
  void exit_with_value(Exit::Kind kind, const Val& value);
  void exit_before_instruction(int32_t raises_at = -1);
  void hand_over_frame();
  void add_effects(Serializer& serializer, bool returns = false);
  void add_effects_so_far(Serializer& serializer, Ending& ending);
  std::vector<VisibleFrame> visible_frames(Serializer& serializer);
  void link_next_junction(Serializer& serializer, bool awaits_result, int32_t raises_at = -1);

  // node_exits.cpp
  [[nodiscard]] uint64_t place_in_all_frames() const;
  bool may_have_node_exit();
  void add_node_exit(const Call& call, GraphRecorder::ExitKind kind);
  Snapshot snapshot_for_node_exit(Serializer& serializer, Exit& exit, size_t whole_frames);

  // sites.cpp
  [[nodiscard]] Site site() const;
  uint16_t site_index();

  Trace* trace_;
  Junction& junction_;
  std::optional<Interruption>& interruption_;
  const int32_t input_count_;
  const bool gives_float_;
  std::vector<Frame> frames_;
  Vals consumed_;  // What the present instruction has popped, last first.
  Vals open_generators_;
  Vals watched_;  // Inputs whose death would show, and so ends the segment.
  std::vector<std::pair<Val, size_t>> heavy_;  // Inputs that alone hold so many bytes of tensors.
  std::vector<Shield> shields_;                // Around the last op, and still open.
  std::vector<Shield> cleanups_;               // The `finally` clauses that have begun since.
  Clock::time_point last_stoppable_;
  Val ambient_exception_;
  ResultSizes result_sizes_ = ResultSizes::Fixed;  // Of the exit's call.
  size_t instructions_ = 0;
  uint32_t moment_ = 0;      // The same, without the prelude's.
  size_t nested_calls_ = 0;  // Within one instruction.
  size_t next_poll_ = 64;    // For signals and limits. Every segment gets some way first.
  size_t tensor_calls_ = 0;
  // The exits that one place has had since the graph last gained an input.
  struct Turns {
    size_t inputs = 0, first_node = 0, count = 0;
  };
  std::unordered_map<uint64_t, Turns> turns_with_exits_;
  size_t size_of_node_exits_ = 0;
  std::map<std::pair<const PyObject*, int32_t>, uint16_t> site_indices_;
  std::pair<const Code*, int32_t> last_line_;
  size_t transform_frame_ = SIZE_MAX;  // The outermost, if it is still open.
  std::vector<uint64_t> transform_places_;
  // The last op that has saved for a checkpoint, and whether anything shows after it.
  struct LastSave {
    uint64_t place;
    size_t effects;
    bool has_sequel = false;  // A write follows it, or a handler covers it.
  };
  std::optional<LastSave> last_save_;
  Repetition* repetition_ = nullptr;
  size_t varying_tests_ = 0;  // As in Recording, at the last jump.
  bool ends_at_save_ = false, ends_turn_ = false, has_turned_ = false;
  bool has_handled_op_ = false;
  bool is_provisional_ = false;  // The next recording will do better, so this one is not kept.
  bool has_failed_ = false;
  bool done_ = false;
  Recorded recorded_;
};

}  // namespace firesteel
