#include "trace/checks.h"

#include <unordered_set>

#include "bytecode/eval_loop.h"
#include "bytecode/internals.h"
#include "graph/faults.h"
#include "trace/letting_go.h"
#include "trace/limits.h"

namespace firesteel {
namespace {

using enum Check::Kind;

bool has_bases(const firesteel::Probe& probe, PyObject* type) {
  return std::ranges::equal(tuple_items(as_type(type)->tp_mro), probe.mro);
}

class Checker {
 public:
  Checker(const Checks& checks, const Blueprint& blueprint, Registers& registers,
          Program::Attempt& attempt)
      : checks_(checks), blueprint_(blueprint), registers_(registers), attempt_(attempt) {}

  bool run(std::span<const Check> checks) {
    for (const Check& check : checks) {
      if (!holds(check)) return false;
    }
    return true;
  }

 private:
  bool keep(const Check& check, Ref object) {
    registers_[check.out] = std::move(object);
    return true;
  }

  // An error here is one that the interpreter will meet again, in its proper place.
  bool keep_result(const Check& check, Ref result) {
    if (result) return keep(check, std::move(result));
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw PythonError();
    PyErr_Clear();
    return false;
  }

  [[gnu::always_inline]] bool holds(const Check& check) {
    PyObject* subject = check.subject < 0 ? nullptr : registers_[check.subject].get();
    switch (check.kind) {
      case LoadConstant: return keep(check, Ref::borrow(check.object));
      case LoadWeak: {
        PyObject* referent = referent_of(check.object);
        return referent != Py_None && keep(check, Ref::borrow(referent));
      }
      case LoadWord: return keep(check, Ref::borrow(word_at(subject, check.number)));
      case LoadItem: {
        const Py_ssize_t index = check.number < 0 ? check.number + Py_SIZE(subject) : check.number;
        return index >= 0 && index < Py_SIZE(subject) &&
               keep(check, Ref::borrow(PySequence_Fast_GET_ITEM(subject, index)));
      }
      case LoadInstanceDict:
        return keep_result(check, Ref::steal(PyObject_GenericGetDict(subject, nullptr)));
      case LoadSize:
        return keep(check, checked(PyLong_FromLongLong(size_at(subject, check.number))));
      case LoadPlannedSize: {
        const std::optional<int64_t> size = attempt_.size(check.number);
        return size && keep(check, checked(PyLong_FromLongLong(*size)));
      }
      case LoadThrough:
        return keep_result(
            check, Ref::steal(Py_TYPE(check.object)->tp_descr_get(check.object, subject, nullptr)));
      case Compute:
        return keep_result(
            check, call_despite_signals([&] {
              return Builder(blueprint_, registers_).invoke(checks_.computations[check.number]);
            }));
      case Check::Kind::Probe: return probe(checks_.probes[check.number], subject);
      case Absent: return subject == nullptr;
      case TypeIs: return subject != nullptr && as_object(Py_TYPE(subject)) == check.object;
      case TypeIsWeak:
        return subject != nullptr && as_object(Py_TYPE(subject)) == referent_of(check.object);
      case Is: return subject == check.object;
      case IsWeak: return subject != Py_None && subject == referent_of(check.object);
      case IsRegister: return subject == registers_[check.number].get();
      case Equals:
        return subject == check.object || (subject != nullptr && same_value(subject, check.object));
      case WordIs: return word_at(subject, check.number) == check.object;
      case SizeIs: return size_of(subject) == check.number;
      case NotEmpty: return size_of(subject) > 0;
      case NoInstanceDict: return !has_instance_dict(subject);
      case TensorMatches: return checks_.tensors[check.number].matches(subject);
      case CanLinger: return can_linger(subject, check.number != 0);
      case DiesUnnoticed: return Py_REFCNT(subject) > 1 || !remains_of(subject).is_noticed;
    }
    return false;
  }

  bool can_linger(PyObject* subject, bool size_counts) {
    const Remains remains = remains_of(subject);
    if (size_counts) lingering_bytes_ += remains.tensor_bytes;
    // Twice what a recording allows, so that a cache that grows takes few of them.
    return !remains.is_noticed && lingering_bytes_ <= 2 * limits::kBytesLetGo;
  }

  static uint64_t version_of(const firesteel::Probe& probe, PyObject* subject) {
    return probe.kind == Probe::Kind::Attributes ? type_version(subject) : dict_version(subject);
  }

  [[gnu::always_inline]] bool probe(const firesteel::Probe& probe, PyObject* subject) {
    if (probe.stamp != Stamp{subject, version_of(probe, subject)})
      return look_again(probe, subject);
    for (size_t i = 0; i < probe.read_later; ++i)
      registers_[probe.entries[i].out] = Ref::borrow(probe.entries[i].seen);
    return sizes_hold(probe);
  }

  [[gnu::always_inline]] static bool sizes_hold(const firesteel::Probe& probe) {
    bool hold = true;
    for (const Probe::Entry& entry :
         std::span(probe.entries).subspan(probe.read_later, probe.sized))
      hold &= size_of(entry.seen) == entry.size;
    return hold;
  }

  bool look_again(const firesteel::Probe& probe, PyObject* subject) {
    const Stamp stamp =
        probe.kind == Probe::Kind::Attributes ? stamp_type(subject) : stamp_dict(subject);
    if (probe.kind == Probe::Kind::Keys && PyDict_GET_SIZE(subject) != std::ssize(probe.entries))
      return false;
    if (probe.kind == Probe::Kind::Attributes && !has_bases(probe, subject)) return false;
    Py_ssize_t position = 0;
    for (const Probe::Entry& entry : probe.entries) {
      PyObject* found = nullptr;
      switch (probe.kind) {
        case Probe::Kind::Values: found = PyDict_GetItem(subject, entry.key); break;
        case Probe::Kind::Keys: PyDict_Next(subject, &position, &found, nullptr); break;
        case Probe::Kind::Attributes: found = find_in_type(as_type(subject), entry.key); break;
      }
      registers_[entry.out] = Ref::borrow(found);
    }
    if (!run(probe.on_change)) return false;
    for (const Probe::Entry& entry : probe.entries) entry.seen = registers_[entry.out].get();
    probe.stamp = stamp;
    return sizes_hold(probe);
  }

  const Checks& checks_;
  const Blueprint& blueprint_;
  Registers& registers_;
  Program::Attempt& attempt_;
  size_t lingering_bytes_ = 0;
};

bool are_distinct(const std::vector<int32_t>& indices, const Registers& registers) {
  if (indices.empty()) return true;
  std::vector<PyObject*> objects;
  objects.reserve(indices.size());
  for (const int32_t index : indices) objects.push_back(registers[index].get());
  std::ranges::sort(objects);
  return std::ranges::adjacent_find(objects) == objects.end();
}

}  // namespace

Py_ssize_t size_of(PyObject* container) {
  if (PyDict_Check(container)) return PyDict_GET_SIZE(container);
  return PyList_Check(container) || PyTuple_Check(container) ? Py_SIZE(container)
                                                             : PySet_GET_SIZE(container);
}

std::optional<Check> Checks::first_failure(const Blueprint& blueprint, Registers& registers,
                                           Program::Attempt& attempt, size_t& passed) const {
  const HiddenOverrides hidden(hides_overrides);
  Checker checker(*this, blueprint, registers, attempt);
  const auto fails = [&](const Check& check) { return !checker.run({&check, 1}); };
  for (size_t index = 0; index < sequence.size(); ++index) {
    const Check& check = sequence[index];
    if (check.kind == Check::Kind::Probe) probes[check.number].stamp = {};
    passed = index;
    if (!fails(check)) continue;
    if (check.kind != Check::Kind::Probe) return check;
    const firesteel::Probe& probe = probes[check.number];
    const auto wrong_size = [&](int32_t subject, int64_t size) {
      Check guard(SizeIs, subject, -1, static_cast<int32_t>(size));
      guard.site = check.site;
      return fails(guard) ? std::optional(guard) : std::nullopt;
    };
    if (probe.kind == Probe::Kind::Keys) {
      if (const auto guard = wrong_size(check.subject, std::ssize(probe.entries))) return guard;
    }
    if (probe.kind == Probe::Kind::Attributes && !has_bases(probe, registers[check.subject].get()))
      return check;
    if (const auto guard = std::ranges::find_if(probe.on_change, fails);
        guard != probe.on_change.end())
      return *guard;
    for (const Probe::Entry& entry : probe.entries) {
      if (const auto guard = entry.size < 0 ? std::nullopt : wrong_size(entry.out, entry.size))
        return guard;
    }
    return check;
  }
  passed = sequence.size();
  return std::nullopt;
}

bool Checks::pass(const Blueprint& blueprint, Registers& registers,
                  Program::Attempt& attempt) const {
  const HiddenOverrides hidden(hides_overrides);
  Checker checker(*this, blueprint, registers, attempt);
  if (const int64_t doomed = fault_among(Fault::Guard, std::ssize(sequence)); doomed >= 0) {
    checker.run(std::span(sequence).first(doomed));
    return false;
  }
  if (!checker.run(std::span(sequence).first(early_count))) return false;
  for (const void* address : addresses) __builtin_prefetch(address, 0, 2);
  if (!checker.run(std::span(sequence).subspan(early_count)) || !are_distinct(distinct, registers))
    return false;
  constexpr size_t kFewestChecks = 150;
  constexpr uint32_t kPassesPerNote = 256;
  if (sequence.size() >= kFewestChecks && passes++ % kPassesPerNote == 1) note_addresses(registers);
  return true;
}

void Checks::note_addresses(const Registers& registers) const {
  constexpr uintptr_t kLine = 64;
  std::unordered_set<uintptr_t> lines;
  addresses.clear();
  const auto note = [&](const void* start, ptrdiff_t from, ptrdiff_t to) {
    for (ptrdiff_t offset = from; offset < to + static_cast<ptrdiff_t>(kLine); offset += kLine) {
      const char* address = static_cast<const char*>(start) + std::min(offset, to - 1);
      if (lines.insert(reinterpret_cast<uintptr_t>(address) / kLine).second)
        addresses.push_back(address);
    }
  };
  for (const Check& check : std::span(sequence).subspan(early_count)) {
    if (check.kind == LoadWeak || check.kind == TypeIsWeak || check.kind == IsWeak)
      note(check.object, 16, 24);
    const PyObject* subject = check.subject < 0 ? nullptr : registers[check.subject].get();
    // An instance's dict hangs just before it.
    if (subject != nullptr) note(subject, check.kind == LoadInstanceDict ? -32 : 0, 32);
    if (check.kind == LoadWord) note(subject, check.number, check.number + 8);
    if (check.kind == Check::Kind::Probe) {
      const firesteel::Probe& probe = probes[check.number];
      note(&probe, 0, sizeof probe);
      for (const Probe::Entry& entry :
           std::span(probe.entries).first(probe.read_later + probe.sized)) {
        note(&entry, 0, sizeof entry);
        if (entry.seen != nullptr) note(entry.seen, 0, 24);
      }
    }
    if (check.kind != TensorMatches) continue;
    for (const auto part : tensors[check.number].memory_read(registers[check.subject].get())) {
      if (part.data() != nullptr) note(part.data(), 0, std::ssize(part));
    }
  }
}

bool Checks::expired() const {
  const auto is_dead = [](const Check& check) {
    const bool weak = check.kind == LoadWeak || check.kind == TypeIsWeak || check.kind == IsWeak;
    return weak && referent_of(check.object) == Py_None;
  };
  return std::ranges::any_of(sequence, is_dead) ||
         std::ranges::any_of(probes, [&](const firesteel::Probe& probe) {
           return std::ranges::any_of(probe.on_change, is_dead);
         });
}

}  // namespace firesteel
