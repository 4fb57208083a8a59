// The ways in which a pure built-in could still run the program's code, or read state: through a
// class or an enum among its operands, a template, a codec, or NumPy's settings.
#pragma once

#include "interpreter/recording.h"

namespace firesteel {

// Whether a class or an enum member has code of the program's for printing, or for anything else.
enum class Behaviour : uint8_t { BuiltIn, OwnText, Own };
// Of a fixed value. Guards the answer.
Behaviour behaviour_of(Recording& recording, const Val& value);

bool may_print_operands(const Call& call);

// A member that is an int, a float or a string itself.
bool is_enum_with_builtin_value(const Val& value);

// Whether the built-in reads that argument as the int, float or string that it is, and asks its
// class nothing.
bool reads_only_builtin_value(const Call& call, size_t argument);

// For a call whose operands are foldable.
bool reaches_beyond_operands(Recording& recording, const Call& call);

}  // namespace firesteel
