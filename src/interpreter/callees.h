// What a report says of the callee of a real call.
#pragma once

#include "interpreter/value.h"
#include "trace/reasons.h"

namespace firesteel {

// Whether it is written in C, and known by its address.
bool is_builtin(const Val& callee);

// As in "math.floor on Fraction".
std::string describe_callee(const Call& call);

// Whether the call asks for the truth of a tensor.
bool asks_for_truth(const Call& call);

// For a call that is not captured: the row whose hint fits what is called.
const Reason& reason_by_callee(const Call& call);

}  // namespace firesteel
