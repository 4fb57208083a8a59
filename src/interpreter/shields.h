// The `try` and `with` statements around an op. They decide where its graph has to end, because a
// signal or a lack of memory can stop any op, and the error has to reach the right handler.
#pragma once

#include "interpreter/frame.h"

namespace firesteel {

struct Shield {
  enum class Kind : uint8_t { Finally, Handler, HandlerOfMemoryErrors };
  Kind kind;
  size_t frame;  // Its index.
  const Code* code;
  int32_t handler_start;  // An instruction.

  bool operator==(const Shield&) const = default;

  [[nodiscard]] bool covers(int32_t instruction) const;
  // The last instruction that has this for its innermost handler.
  [[nodiscard]] int32_t last_instruction() const;
  [[nodiscard]] bool has_in_its_handler(int32_t line) const;
  // As in Trace::cuts.
  [[nodiscard]] uint64_t place() const {
    return reinterpret_cast<uintptr_t>(&code->instructions[handler_start]);
  }
};

std::vector<Shield> shields_of(std::span<const Frame> frames);

}  // namespace firesteel
