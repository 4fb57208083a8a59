// The parts of objects that C structs hold: slots, cells, and the parts of functions and methods.
#pragma once

#include <optional>

#include "interpreter/recording.h"

namespace firesteel {

// Reads through a member or getset descriptor. Empty if only a real call can do that; null if
// unset.
std::optional<Val> read_field(Recording& recording, const Val& owner, const Val& descriptor);
// The same for a field that the owner's built-in class is known to have.
Val read_field(Recording& recording, const Val& owner, PyObject* descriptor);
// False if only a real call can make the write. A null value deletes.
bool write_field(Recording& recording, const Val& owner, const Val& descriptor, const Val& value);

// Start, stop and step.
Vals slice_parts(Recording& recording, const Val& slice);

Val read_cell(Recording& recording, const Val& cell);
void write_cell(Recording& recording, const Val& cell, const Val& value);

// Null where the function has no such part.
Val function_part(Recording& recording, const Val& function, FunctionPart part);

// A function's globals, with no guard.
inline PyObject* real_globals(const Val& function) {
  return function->is_virtual() ? function->items()[kGlobals]->object.get()
                                : PyFunction_GET_GLOBALS(function->object.get());
}

// The instance's `__dict__`; null if it has none, or is a tensor that has not needed one.
Val instance_dict(Recording& recording, const Val& owner);

}  // namespace firesteel
