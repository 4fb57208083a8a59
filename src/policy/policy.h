// The one place that decides how a callable is treated.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "python/ref.h"

namespace firesteel {

enum class CallKind : uint8_t {
  TensorOp,     // Graph nodes.
  LayoutQuery,  // Folded under a tensor's guard.
  TensorQuery,  // Reads a part of a tensor that its guard does not cover.
  Inlined,      // Interpreted; only its guards remain.
  Pure,         // Folded, or computed among the guards if an operand varies.
  StateQuery,   // Asked again among the guards.
  Direct,       // Runs none of the program's Python. A replay calls it, in order.
  Residual,     // May do anything. Called for real, in order, and counted.
  ReadsFrames,  // Residual, and sees every variable of its callers.
  Transform,    // Interpreted, and no segment may end within it. See interpreter/transforms.cpp.
  OfTransform,  // Within a transform it runs at once, and replays skip it. Otherwise residual.
  Restated,     // The prelude has a function of its name, which is interpreted in its place.
  Checkpoint,   // Direct, and the function that it is given is compiled.
  ConstantResult,
  Forbidden,
};

// For a Python function, the code and the globals decide, so they are what must be guarded.
CallKind kind_of_code(PyObject* code, PyObject* globals);
// For C functions, descriptors, and classes that are written in C.
CallKind kind_of_builtin(PyObject* callable);

// Whether torch may let a `__torch_function__` take the call.
bool can_be_overridden(PyObject* builtin);

// Whether its work grows with the containers among its arguments.
bool reads_whole_containers(PyObject* builtin);
// All that the tables say are pure.
std::vector<PyObject*> pure_builtins();

// The owner of a C function or descriptor: its class or module. Borrowed; may be null.
PyObject* owner_of(PyObject* builtin);
std::string name_of(PyObject* callable);
std::string full_name_of(PyObject* callable);  // With a function's module.
std::string name_of_code(PyObject* code);

// `names` are separated by spaces.
bool is_one_of(std::string_view name, std::string_view names);
// The same, or a dotted name that starts with one of them.
bool is_within(std::string_view name, std::string_view scopes);

// Whether a tensor op that dispatches nothing and returns its operand will always do so.
bool may_do_nothing(PyObject* tensor_op);

// Whether instances are immutable and hold nothing but other such values.
bool is_value_type(PyTypeObject* type);
bool is_numpy_scalar(PyTypeObject* type);

// Whether the code is neither torch's nor Python's own, and so a place where a user would look.
bool is_users(PyObject* code);

// Whether the code is ours: it is always interpreted, and has no frame that a program could see.
bool is_prelude(PyObject* globals);

}  // namespace firesteel
