// Real CPython frames for code that the interpreter runs.
#pragma once

#include <vector>

#include "python/ref.h"

namespace firesteel {

// A frame that stands at the instruction `offset`. `slots` are its variables and then its stack;
// any of them may be null, and missing variables are unbound.
Ref make_frame(PyObject* code, PyObject* globals, int32_t offset, std::span<const Ref> slots);

// The same for a frame that CPython is to finish, from the instruction `resume_offset`.
Ref make_activation(PyObject* code, PyObject* globals, int32_t resume_offset,
                    std::span<const Ref> slots);

// Makes frames the innermost ones of this thread for a while, as if they were running.
class LinkedFrames {
 public:
  LinkedFrames() = default;
  ~LinkedFrames();
  LinkedFrames(LinkedFrames&&) = default;
  LinkedFrames& operator=(const LinkedFrames&) = delete;

  void push(Ref frame);

 private:
  std::vector<Ref> frames_;
};

// Makes an exception, if not null, the one that this thread is handling for a while.
class HandledException {
 public:
  explicit HandledException(PyObject* exception);
  ~HandledException();
  HandledException(const HandledException&) = delete;
  HandledException& operator=(const HandledException&) = delete;

 private:
  _PyErr_StackItem item_{};
};

enum class GeneratorState : uint8_t { Created, Suspended, Running, Finished };

// A generator with no state yet, which counts as running.
Ref make_generator(PyObject* code, PyObject* globals, PyObject* name, PyObject* qualified_name);
// Gives it the state from which it goes on at the instruction `resume_offset`.
void fill_generator(PyObject* generator, GeneratorState state, int32_t resume_offset,
                    std::span<const Ref> slots, PyObject* handled);

// Python functions, for a trace to call.
PyObject* make_traceback_function();  // (next entry or None, code, globals, offset)
PyObject* run_frame_function();       // (activation)
// (generator, missing) gives a tuple by GeneratorPart, with `missing` for null. Raises if it runs.
PyObject* read_generator_function();
// (generator) takes its state away, after which it counts as running.
PyObject* empty_generator_function();

enum GeneratorPart : uint8_t {
  kPartState,
  kPartOffset,
  kPartFunction,
  kPartCode,
  kPartHandled,
  kPartSlots,  // And all after it.
};

}  // namespace firesteel
