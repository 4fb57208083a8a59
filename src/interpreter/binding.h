#pragma once

#include "bytecode/code.h"
#include "interpreter/recording.h"

namespace firesteel {

// The variables with which a call of a Python function starts: its arguments, defaults and cells.
// False if the arguments do not fit.
bool bind_arguments(Recording& recording, const Call& call, const Code& code,
                    std::span<Val> variables);

}  // namespace firesteel
