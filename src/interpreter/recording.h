// A recording is one run of the interpreter, from a junction to an exit. This class is all that the
// run knows of the world, and the segment that it leaves behind.
//
// A replay skips the interpreter, so it is right only if everything that the interpreter looked at
// is still the same. A list of such things, kept by hand beside each built-in, would drift. So to
// read is to guard: each load below gives a value and emits the check that repeats it, and a load
// that finds nothing guards that too. What is guarded is as little as the run has used. An object
// is known by its class until `fix` asks for its identity, and a number is a constant only until
// the same route has led to another one.
//
// The run has real results, because tensor ops run at once. But it writes no Python object. A write
// changes the value and adds an effect, and the code that replays applies the effects at the exit.
// So the first call and the later ones cannot differ in how they write, and a segment's checks can
// all run before its tensor work, on the world as it was at the junction.
//
// What must stay true:
// - Whatever decides a result is read through here. To look at `Value::object` is safe only for
//   what a guard has already established.
// - One object has one value, but for scalars and tuples, so that a write is seen by each later
//   read. Two values that are different objects now may be one on a replay, so each read and write
//   of an external object is noted, and they are guarded apart where that could show.
// - A read that needs a pending write on the real object throws NeedsCut, and does so before its
//   instruction has changed anything. The next segment starts with that instruction.
// - To move reads ahead and writes back must not show: to other threads (races.cpp), or in when an
//   object dies (lifetimes.cpp).
// - A trace keeps nothing alive that the program would let go. Its classes, and the objects that
//   are guarded by identity, are held weakly wherever Python allows it.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "interpreter/value.h"
#include "recorder/graph_recorder.h"
#include "trace/trace.h"

namespace firesteel {

class Recording {
 public:
  struct PendingEffect {
    Effect::Kind kind;
    Vals operands;
    Ref keywords;
    uint16_t site = 0;
  };

  // torch's function modes and its switch for overrides, as the program has them. The real ones
  // stay as they were until the exit, and see nothing meanwhile.
  struct FunctionState {
    Vals modes, modes_at_start;
    Overrides overrides;
  };

  // `registers` holds the inputs, and gains whatever is loaded.
  Recording(Registers& registers, Junction& junction, Trace* trace);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // Values that need no guard.
  Val constant(PyObject* object);
  Val constant(const Ref& object) { return constant(object.get()); }
  Val constant(PyTypeObject* type) { return constant(as_object(type)); }
  Val none() { return constant(Py_None); }
  Val missing() { return missing_; }
  Val boolean(bool truth) { return constant(truth ? Py_True : Py_False); }
  Val integer(int64_t number) { return constant(checked(PyLong_FromLongLong(number))); }
  Val string(std::string_view text) { return constant(make_string(text)); }
  Val make(ObjectKind kind, PyTypeObject* type, Vals items = {});
  Val tuple(Vals items) { return make(ObjectKind::Tuple, &PyTuple_Type, std::move(items)); }
  Val list(Vals items) { return make(ObjectKind::List, &PyList_Type, std::move(items)); }
  Val produced(PyObject* tensor, bool flexible);

  // The value that an input of the graph is.
  Val value_in(int32_t in_register) { return known_.at(registers_[in_register].get()); }

  // Loads. Each gives null where there is nothing, and guards that as well.
  Val input(int32_t index);
  // Null unless the input is a class that the program made, as it may on every call.
  Val unread_class(int32_t index);
  void expect_change_of_input(int32_t index);  // Before it is loaded.
  Val load_constant(PyObject* object);  // The trace keeps it alive, but its contents may change.
  Val load_word(const Val& owner, int64_t offset);
  Val load_item(const Val& sequence, int64_t index);
  Val load_size(const Val& tensor, int64_t dim);
  Val load_entry(const Val& dict, PyObject* key);
  Vals load_keys(const Val& dict);
  Val load_instance_dict(const Val& owner);
  Val lookup(PyTypeObject* type, PyObject* name);
  // These two give null, and guard nothing, if the call raises.
  Val load_through(const Val& descriptor, const Val& owner);
  Val compute(const Call& call, uint64_t route = 0, bool varying = false);
  Val compute(PyObject* callable, Vals arguments, uint64_t route = 0) {
    return compute({constant(callable), std::move(arguments)}, route);
  }
  // A varying number that a replay computes with `call`, and that is known to be `result` now.
  Val compute_as(const Call& call, PyObject* result);

  // Guards.
  void guard(Check::Kind kind, const Val& subject, int64_t number = 0, PyObject* object = nullptr);
  void guard_tensor(const Val& value);
  // Takes the sizes in a value that has just been loaded, or the value itself, to be changing.
  void make_flexible(const Val& value);
  // Guards a scalar's value, or another object's identity, and gives the object.
  PyObject* fix(const Val& value);
  // Guards the sizes and numbers that would change in a value.
  void pin(const Val& value);
  void guard_apart(const Val& value);
  bool is_subtype(PyTypeObject* type, PyTypeObject* base);
  bool varies(uint64_t route, PyObject* value) { return history_.varies(route, value); }
  // How many lengths the container has had, at this junction or as it grew.
  size_t count_lengths(const Val& container, int64_t length);

  // A read of `part` of an external object has to know that no earlier write reached the object
  // under another name.
  void note_write(const Val& owner, uint64_t part);
  void note_read(const Val& owner, uint64_t part);
  void add_effect(Effect::Kind kind, Vals operands, Ref keywords = {}) {
    effects_.push_back({kind, std::move(operands), std::move(keywords), locate()});
    ++writes;
  }
  [[nodiscard]] const std::vector<PendingEffect>& effects() const { return effects_; }

  // Ends the segment if another thread has changed what was loaded before a tensor op.
  void expect_unchanged(const Val& loaded, PyObject* now);
  // For what no effect writes, but a direct call may.
  void note_shared_read(const Val& owner, uint64_t part);
  void note_direct_call(const Call& call);
  // What a line has read before it branches decides whether the writes that follow happen.
  void note_new_line() { first_read_of_line_ = 0; }
  void note_branch() {
    deciding_read_ = deciding_read_ != 0 ? deciding_read_ : first_read_of_line_;
  }
  // Throws NeedsCut if the effects so far cannot wait for more tensor work.
  void prepare_for_op();

  // Each says that an effect drops a reference that an external object holds now.
  void let_go(const Val& value);
  void let_go_of_entry(const Val& dict, PyObject* key);
  void let_go_of_word(const Val& owner, int64_t offset);

  // Where replay finds a value that is not virtual.
  Operand operand(const Val& value);
  int32_t register_of(const Val& value);
  int32_t new_register(PyObject* object = nullptr);
  Operand hold(PyObject* constant);

  // From the first call on, each `__torch_function__` is for the interpreter to call.
  FunctionState& take_over_functions();
  std::optional<FunctionState> functions;
  void show_overrides() { hidden_overrides_.reset(); }

  // The effects let go of so much memory, so they should not wait for more tensor work.
  int64_t bytes_of_freed_gradients = 0;
  Vals own_leaves;  // Tensors of the graph that the program has made to require grad.
  // Within a transform no segment can end, so other threads are not provided for.
  bool is_atomic = false;
  bool lets_transformed_escape = false;
  size_t varying_tests = 0;  // Computations so far that have given a bool.
  // They let go of an object whose death would show, so they cannot wait at all.
  bool must_end = false;
  // The virtual iterators over dicts, sets and deques.
  Vals open_iterators;
  uint64_t place = 0;  // Stands for the instruction that is running, if one is.
  size_t writes = 0;   // Those that doing twice would show.

  // Gives the present line, as an index into the notes' sites.
  std::function<uint16_t()> locate;

  Segment& segment() { return *segment_; }
  [[nodiscard]] const Segment& segment() const { return *segment_; }
  GraphRecorder& graph() { return graph_; }
  // Makes the segment fit to be replayed.
  void compile(const Trace& trace);
  std::unique_ptr<Segment> finish();

 private:
  struct Computed {
    Vals arguments;  // Keeps their addresses from being used again.
    Val value;
  };

  Computed* place_for(const Call& call);
  Val enlist(Value* value, PyTypeObject* type, PyObject* object, Category category);
  Val new_value(PyObject* object);
  Val admit(int32_t in_register, uint64_t route);
  Val admit_scalar(int32_t in_register, uint64_t route);
  Val load(Check check, PyObject* object, uint64_t route);
  void emit(Check check);
  void emit_for_object(Check::Kind strong, Check::Kind weak, int32_t subject, const Val& object);
  Probe& probe_of(const Val& subject, Probe::Kind kind);
  int32_t probe_entry(const Val& dict, PyObject* key);
  [[nodiscard]] bool has_written(const Val& owner, uint64_t part) const;

  // races.cpp
  void note_shared_write(const Val& owner, uint64_t part);

  // lifetimes.cpp
  void let_go(PyObject* object, const std::function<int32_t()>& load);
  void bound_lingering_memory();

  OpaqueValue all_values_;  // The head of their ring.
  Registers& registers_;
  ValueHistory& history_;
  SizeHistory& sizes_;
  Dynamic dynamic_;
  Trace* trace_;  // May be null.
  std::unique_ptr<Segment> segment_ = std::make_unique<Segment>();
  GraphRecorder graph_;
  std::unordered_map<PyObject*, Val> known_;
  std::unordered_map<PyObject*, int32_t> held_;
  std::unordered_map<uint64_t, Vals> writers_;
  std::map<std::vector<intptr_t>, Computed> computed_;
  std::unordered_set<int32_t> apart_;
  std::vector<PendingEffect> effects_;
  std::unordered_map<uint64_t, uint64_t> reads_since_op_;  // From what was read to where.
  std::vector<size_t> lingering_;  // The checks on what was let go since the last op.
  size_t bytes_let_go_ = 0;
  uint64_t first_read_of_line_ = 0, deciding_read_ = 0;  // Places, since the last op.
  Val missing_;
  std::optional<HiddenOverrides> hidden_overrides_;
};

// The method descriptor from which a built-in method was bound, or null for a function of a module.
PyObject* descriptor_of_bound_builtin(PyObject* builtin);

}  // namespace firesteel
