#pragma once

#include "bytecode/code.h"
#include "interpreter/value.h"
#include "trace/reasons.h"

namespace firesteel {

// A call of a Python function that the interpreter has under way.
struct Frame {
  const Code* code = nullptr;
  Vals slots;  // By FrameSlot.
  int32_t next_instruction = 0;
  bool discards_result = false;
  bool hidden = false;  // The prelude's.
  bool is_users = false;
  const Reason* left_to_cpython = nullptr;  // If set, why CPython is to finish it.
  size_t tensor_calls = 0;                  // Of the segment, when the present turn began.
  int32_t turns = 0;                        // Of its loops, in this segment.

  Val& variable(size_t index) { return slots[kFrameHeader + index]; }
  [[nodiscard]] const Instruction& current() const {
    return code->instructions[std::max(next_instruction - 1, 0)];
  }
};

}  // namespace firesteel
