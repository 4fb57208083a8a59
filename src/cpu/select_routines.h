// From typed primitives to the routines that work on tiles of one precision.
#pragma once

#include "cpu/halves.h"
#include "plan/group.h"

namespace firesteel::cpu {

struct RoutineCall {
  simd::Routine routine;
  std::array<Term, 3> terms;
  bool per_row = false;
  int readers = 0;  // A store counts too. A call that has none is left out.

  [[nodiscard]] std::span<Term> operands() { return std::span(terms).first(info(routine).arity); }
};

// One for each of the group's entries. It puts the group's sums last among the definitions.
std::vector<RoutineCall> select_routines(Group& group);

// Empty for a primitive that is made of another.
std::optional<simd::Routine> routine_named_as(Primitive primitive);

}  // namespace firesteel::cpu
