// Small questions about values that instructions and substitutes share.
#pragma once

#include <optional>

#include "interpreter/value.h"

namespace firesteel {

class Recording;

bool are_identical(Recording& recording, const Val& a, const Val& b);

// A method bound to `self`, for a function or a C descriptor.
Val bind_method(Recording& recording, const Val& function, const Val& self);

// Adds the entries of a dict as keywords; one that the call has already keeps its place and takes
// the new value. False if a key is no string.
bool add_keywords(Recording& recording, Call& call, const Val& dict);
// The call's keywords, as a new dict.
Val keywords_of(Recording& recording, const Call& call);

// The value of an int or a bool, which is then guarded. Empty for other objects and huge numbers.
std::optional<int64_t> fixed_integer(Recording& recording, const Val& value);

// The class that a value is, if it is one.
PyTypeObject* as_class(const Val& value);

// The C function behind a slot wrapper; null for any other object.
void* wrapped_slot(const Val& method);

}  // namespace firesteel
