#include "cpu/select_routines.h"

namespace firesteel::cpu {
namespace {

using simd::Routine;
using Calls = std::vector<RoutineCall>;

RoutineCall call_for(const Group::Entry& entry) {
  const auto with = [&](Routine routine) {
    return RoutineCall{routine, entry.terms, entry.per_row};
  };
  const auto against_zero = [&](Routine routine) {
    return RoutineCall{routine, {entry.terms[0], 0}, entry.per_row};
  };
  if (const std::optional<Routine> same = routine_named_as(entry.primitive)) return with(*same);
  if (entry.primitive == Primitive::And) return with(Routine::Mul);
  if (entry.primitive == Primitive::Or) return with(Routine::Max);
  if (entry.primitive == Primitive::Xor) return with(Routine::NotEqual);
  if (entry.primitive == Primitive::Not) return against_zero(Routine::Equal);
  TORCH_INTERNAL_ASSERT(entry.primitive == Primitive::Cast);
  if (entry.dtype == c10::kBool) return against_zero(Routine::NotEqual);
  return with(is_half(entry.dtype) ? rounding_to(entry.dtype) : Routine::Copy);
}

// A tile holds every dtype in the group's precision already, so a cast to that has nothing to do.
void skip_widening(const Group& group, Calls& calls) {
  for (RoutineCall& call : calls) {
    for (Term& term : call.operands()) {
      if (term.kind != Term::Kind::Local) continue;
      const Group::Entry& source = group.entries[term.index];
      if (source.primitive == Primitive::Cast && source.dtype == group.precision)
        term = calls[term.index].terms[0];
    }
  }
}

// Puts the sums last, and lets each read the tile of its operand where that is a whole one.
void sum_in_place(Group& group, const Calls& calls) {
  const std::span sums(
      std::stable_partition(group.definitions.begin(), group.definitions.end(),
                            [](const Group::Definition& each) { return !each.sum_factor; }),
      group.definitions.end());
  for (Group::Definition& sum : sums) {
    const Term source = calls[sum.entry].terms[0];
    if (source.kind == Term::Kind::Local && !calls[source.index].per_row) sum.entry = source.index;
  }
}

// Lets calls read the source of a copy, such as one that is there to give a gradient its strides.
void skip_copies(Calls& calls) {
  for (RoutineCall& call : calls) {
    if (call.per_row || info(call.routine).needs_rows()) continue;
    for (Term& term : call.operands()) {
      if (term.kind != Term::Kind::Local) continue;
      const RoutineCall& source = calls[term.index];
      if (source.routine == Routine::Copy && !source.per_row) term = source.terms[0];
    }
  }
}

void count_readers(const Group& group, Calls& calls) {
  for (RoutineCall& call : calls) call.readers = 0;
  for (const Group::Definition& definition : group.definitions) ++calls[definition.entry].readers;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    for (const Term& term : call->operands()) {
      if (call->readers > 0 && term.kind == Term::Kind::Local) ++calls[term.index].readers;
    }
  }
}

struct Pair {
  Routine first, second;
  int side;  // Where the second reads the first.
  Routine both;
};

constexpr Pair kPairs[] = {{Routine::Mul, Routine::Add, 0, Routine::MulAdd},
                           {Routine::Mul, Routine::Add, 1, Routine::MulAdd},
                           {Routine::Add, Routine::Mul, 0, Routine::AddMul},
                           {Routine::Add, Routine::Mul, 1, Routine::AddMul},
                           {Routine::Sub, Routine::Mul, 0, Routine::SubMul},
                           {Routine::Sub, Routine::Mul, 1, Routine::SubMul},
                           {Routine::Mul, Routine::Mul, 0, Routine::MulMul},
                           {Routine::Mul, Routine::Mul, 1, Routine::MulMul},
                           {Routine::Mul, Routine::Sub, 1, Routine::MulSubFrom}};

// Without `may_move`, only neighbours are combined.
void combine_pairs(Calls& calls, bool may_move) {
  int32_t previous = -1;
  for (int32_t index = 0; index < std::ssize(calls); ++index) {
    RoutineCall& second = calls[index];
    if (second.readers == 0) continue;
    for (const Pair& pair : kPairs) {
      const Term term = second.terms[pair.side];
      if (second.routine != pair.second || term.kind != Term::Kind::Local) continue;
      const RoutineCall& first = calls[term.index];
      if (first.routine != pair.first || first.readers != 1 || first.per_row != second.per_row ||
          (!may_move && term.index != previous))
        continue;
      second.routine = pair.both;
      second.terms = {first.terms[0], first.terms[1], second.terms[1 - pair.side]};
    }
    previous = index;
  }
}

}  // namespace

Calls select_routines(Group& group) {
  Calls calls;
  calls.reserve(group.entries.size());
  for (const Group::Entry& entry : group.entries) calls.push_back(call_for(entry));
  skip_widening(group, calls);
  sum_in_place(group, calls);
  // A read must not move past a call that overwrites what it reads.
  const bool only_fresh = std::ranges::all_of(group.definitions, &Group::Definition::fresh);
  if (only_fresh) skip_copies(calls);
  count_readers(group, calls);
  combine_pairs(calls, only_fresh);
  count_readers(group, calls);
  return calls;
}

std::optional<Routine> routine_named_as(Primitive primitive) {
#define FIRESTEEL_SAME(name, ...) \
  if (primitive == Primitive::name) return Routine::name;
  FIRESTEEL_ARITHMETIC_PRIMITIVES(FIRESTEEL_SAME)
  FIRESTEEL_ROW_PRIMITIVES(FIRESTEEL_SAME)
#undef FIRESTEEL_SAME
  return std::nullopt;
}

}  // namespace firesteel::cpu
