// Makes a finished segment's checks quicker to run.
#include "trace/checks.h"

namespace firesteel {
namespace {

using enum Check::Kind;

// An object can change its class only between classes of Python's own making, or as a module.
bool depends_only_on_identity(const Check& check) {
  if (check.kind == TypeIs) return check.object != as_object(&PyModule_Type);
  return check.kind == Absent || check.kind == Is || check.kind == IsWeak || check.kind == Equals;
}

bool tells_the_class(const Check& check) {
  return check.kind == TypeIs || check.kind == TypeIsWeak || check.kind == Is ||
         check.kind == IsWeak || check.kind == WordIs;
}

// Alternatives mostly differ in their tensors' shapes, so those guards go first, with the loads
// that lead to them. Weights stay where they are, and so does whatever needs a computation.
void hoist_tensor_guards(Checks& checks, size_t registers) {
  const auto for_each_out = [&](const Check& check, auto visit) {
    if (check.out >= 0) visit(check.out);
    if (check.kind != Check::Kind::Probe) return;
    for (const Probe::Entry& entry : checks.probes[check.number].entries) visit(entry.out);
  };
  std::vector<bool> computed(registers), needed(registers);
  for (const Check& check : checks.sequence) {
    const bool is_computed = check.kind == Compute || check.kind == LoadThrough ||
                             (check.subject >= 0 && computed[check.subject]);
    for_each_out(check, [&](int32_t out) { computed[out] = is_computed; });
  }
  std::vector<Check> early, late;
  for (auto check = checks.sequence.rbegin(); check != checks.sequence.rend(); ++check) {
    bool is_early = check->kind == TensorMatches
                        ? !computed[check->subject] && !checks.tensors[check->number].is_weight()
                        : tells_the_class(*check) && needed[check->subject];
    for_each_out(*check, [&](int32_t out) { is_early |= needed[out]; });
    if (is_early && check->subject >= 0) needed[check->subject] = true;
    (is_early ? early : late).push_back(*check);
  }
  checks.early_count = early.size();
  checks.sequence.assign(early.rbegin(), early.rend());
  checks.sequence.insert(checks.sequence.end(), late.rbegin(), late.rend());
}

}  // namespace

// Most of these say that a module has no hooks. In a probe they need no register and no reference.
void Checks::fold_size_guards(const std::vector<bool>& read,
                              const std::vector<firesteel::Probe*>& source) {
  std::erase_if(sequence, [&](const Check& check) {
    firesteel::Probe* probe = check.kind == SizeIs ? source[check.subject] : nullptr;
    if (probe == nullptr || probe->kind == Probe::Kind::Keys || read[check.subject]) return false;
    Probe::Entry& entry = *std::ranges::find(probe->entries, check.subject, &Probe::Entry::out);
    if (entry.size < 0) ++probe->sized;
    entry.size = check.number;
    return true;
  });
}

void Checks::simplify(std::vector<bool> read) {
  hoist_tensor_guards(*this, read.size());
  std::vector<firesteel::Probe*> source(read.size());
  for (firesteel::Probe& probe : probes) {
    for (const Probe::Entry& entry : probe.entries) source[entry.out] = &probe;
  }
  const Check* const late = sequence.data() + early_count;
  std::erase_if(sequence, [&](const Check& check) {
    if (check.subject < 0 || source[check.subject] == nullptr || !depends_only_on_identity(check))
      return false;
    source[check.subject]->on_change.push_back(check);
    if (&check < late) --early_count;
    return true;
  });

  for (const int32_t index : distinct) read[index] = true;
  for (const Invocation& call : computations) {
    for (const Operand operand : call.arguments) {
      if (operand.kind == Operand::Kind::Register) read[operand.index] = true;
    }
    if (call.callable.kind == Operand::Kind::Register) read[call.callable.index] = true;
  }
  for (const Check& check : sequence) {
    if (check.subject >= 0 && check.kind != SizeIs) read[check.subject] = true;
    if (check.kind == IsRegister) read[check.number] = true;
  }
  fold_size_guards(read, source);
  for (const Check& check : sequence) {
    if (check.kind == SizeIs) read[check.subject] = true;
  }
  std::erase_if(sequence, [&](const Check& check) {
    return (check.kind == LoadSize || check.kind == LoadPlannedSize) && !read[check.out];
  });
  for (firesteel::Probe& probe : probes) {
    const auto wanted = [&](const Probe::Entry& entry) { return read[entry.out]; };
    if (probe.kind != Probe::Kind::Keys) {
      const auto rest = std::stable_partition(probe.entries.begin(), probe.entries.end(), wanted);
      std::stable_partition(rest, probe.entries.end(),
                            [](const Probe::Entry& entry) { return entry.size >= 0; });
    }
    probe.read_later =
        probe.entries.rend() - std::find_if(probe.entries.rbegin(), probe.entries.rend(), wanted);
  }
}

}  // namespace firesteel
