#include "report/find_miss.h"

#include "bytecode/internals.h"
#include "report/spelling.h"

namespace firesteel {
namespace {

using enum Check::Kind;

bool take_difference(const Facts& then, const Facts& now, Miss& miss) {
  for (const auto& [question, answer] : then) {
    const auto found = std::ranges::find(now, question, &Facts::value_type::first);
    if (found == now.end() || found->second == answer) continue;
    miss = {miss.segment, miss.check, question, answer, found->second};
    return true;
  }
  return false;
}

Miss describe(const Segment& segment, const Check& check, const Registers& registers) {
  PyObject* subject = check.subject < 0 ? nullptr : registers[check.subject].get();
  Miss miss = {&segment, check, {}, {}, spell_value(subject)};
  switch (check.kind) {
    case Absent: miss.was = spell_value(nullptr); break;
    case TypeIs:
    case TypeIsWeak:
      if (subject != nullptr) miss.now = spell_value(as_object(Py_TYPE(subject)));
      [[fallthrough]];
    case Is:
    case IsWeak:
    case Equals: miss.was = spell_expected(check); break;
    case WordIs:
      if (!PyFunction_Check(subject)) break;
      miss.was = spell_value(check.object);
      miss.now = spell_value(word_at(subject, check.number));
      break;
    case SizeIs: miss.was = std::to_string(check.number); [[fallthrough]];
    case NotEmpty: miss.now = std::to_string(size_of(subject)); break;
    case TensorMatches: {
      const TensorGuard& guard = segment.checks.tensors[check.number];
      if (!is_graph_tensor(subject) ||
          !take_difference(guard.facts(), guard.facts_of(subject), miss))
        miss.now = "another kind of tensor";
      break;
    }
    default: break;
  }
  return miss;
}

}  // namespace

std::optional<Miss> find_miss(std::span<const Segment* const> alternatives,
                              const Registers& inputs) {
  constexpr size_t kMostTried = 4;
  // A copy, because a check may let another thread publish.
  const auto tried = alternatives.last(std::min(alternatives.size(), kMostTried));
  const std::vector<const Segment*> latest(tried.begin(), tried.end());
  std::optional<Miss> nearest;
  size_t furthest = 0;
  const Modes modes = Modes::current();
  for (const Segment* segment : latest) {
    Miss miss = {segment};
    size_t passed = 0;
    if (segment->checks.modes != modes) {
      if (!take_difference(segment->checks.modes.facts(), modes.facts(), miss))
        miss.aspect = "the same modes of torch are active";
    } else {
      Registers registers = inputs;
      registers.resize(segment->register_count);
      Program::Attempt attempt(segment->program.get(), registers);
      const std::optional<Check> failed =
          segment->checks.first_failure(segment->blueprint, registers, attempt, passed);
      ++passed;
      if (failed && failed->kind != LoadPlannedSize) {
        miss = describe(*segment, *failed, registers);
      } else if (failed || !attempt.accept()) {
        miss.aspect =
            "the graph fits the sizes and numbers, and writes no memory that two inputs share";
      } else {
        miss.aspect = "objects that were distinct still are";
      }
    }
    if (passed < furthest) continue;
    furthest = passed;
    nearest = std::move(miss);
  }
  return nearest;
}

}  // namespace firesteel
