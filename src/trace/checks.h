// What a segment does before anything else: it loads what it will read into registers, and guards
// it.
//
// The checks are one flat sequence, and not a set of predicates, because the path to an object is
// most of the cost of guarding it. Each object is loaded once, and its register then serves the
// guards, the graph's inputs and the effects alike. Guards are on structure, such as an object's
// class and what is read from it, and seldom on identity, so that one trace serves each instance of
// a module and keeps none alive.
//
// A model has thousands of attributes, and a replay has to be sure of all that were read. So all
// lookups in one dict or class are a probe. While that object's stamp stands, the probe gives what
// it saw last, and skips the guards that depend only on which objects those are. A new stamp is no
// failure: the probe looks again, and takes that stamp if its guards hold. Alternatives at a
// junction mostly differ in their tensors, so `simplify` puts those guards, and the loads that they
// need, first.
//
// What must stay true:
// - A check changes nothing that the program could see, so after a failure the next alternative, or
//   the interpreter, starts from the same state. An error in a check is a failure, and the
//   interpreter meets it again in its proper place.
// - A check trusts those before it. A load reads a C struct without asking what its subject is, so
//   it must stay behind the guard on that subject's class, however the sequence is reordered.
// - The checks assume nothing of how the junction was reached. That is what lets paths join, and
//   one callable go on with the trace of another.
// - A probe borrows what it has seen, and may use it only under the stamp that it was seen with. A
//   guard may move into `on_change` only if nothing but a change of that dict or class could make
//   it fail.
// - A published segment is shared by threads, and a check may run Python and so let another in.
//   Only the `mutable` members change, under the GIL, and they are caches.
#pragma once

#include "bridge/modes.h"
#include "bridge/tensor_guard.h"
#include "bytecode/stamps.h"
#include "trace/blueprint.h"
#include "trace/program.h"

namespace firesteel {

struct Check {
  enum class Kind : uint8_t {
    // These fill the register `out`.
    LoadConstant,  // `object`.
    LoadWeak,      // The referent of `object`.
    LoadWord,      // What lies `number` bytes into the subject; may be null.
    LoadItem,      // Item `number` of a list or tuple.
    LoadInstanceDict,
    LoadSize,         // Size `number` of a tensor.
    LoadPlannedSize,  // The answer to the program's query `number`.
    LoadThrough,      // What the descriptor `object` gives for the subject.
    Compute,          // The result of computation `number`.
    Probe,            // Runs probe `number` on the subject.
    // These guard the subject.
    Absent,
    TypeIs,      // `object`.
    TypeIsWeak,  // The referent of `object`.
    Is,          // `object`.
    IsWeak,      // The referent of `object`.
    IsRegister,  // `number`.
    Equals,      // `object`.
    WordIs,      // The word `number` bytes into it is the address `object`.
    SizeIs,      // `number`, for a list, tuple, dict or set.
    NotEmpty,
    NoInstanceDict,
    TensorMatches,  // Tensor guard `number`.
    // Nothing notices if it lives longer. If `number` is 1, tensor work follows, so its size
    // counts.
    CanLinger,
    DiesUnnoticed,  // Or does not die with its register.
  };
  Kind kind;
  uint16_t site = 0;  // Among those of the segment's notes.
  int32_t subject;
  int32_t out;
  int32_t number;
  PyObject* object;  // The blueprint's constants keep it alive.

  Check(Kind kind, int32_t subject, int32_t out = -1, int32_t number = 0,
        PyObject* object = nullptr)
      : kind(kind), subject(subject), out(out), number(number), object(object) {}
};

// All lookups in one dict or class. While its stamp holds, they and their guards are skipped.
struct Probe {
  enum class Kind : uint8_t { Values, Keys, Attributes };
  struct Entry {
    PyObject* key;  // Null for the keys of a dict, which are read in order.
    int32_t out;
    int32_t size = -1;  // If not -1, all that is asked of this container is that it has this size.
    mutable PyObject* seen = nullptr;  // Borrowed from the subject at `stamp`.
  };
  Kind kind = Kind::Values;
  std::vector<Entry> entries;
  size_t read_later = 0;         // The first so many entries are wanted beyond `on_change`.
  size_t sized = 0;              // So many after those have a size.
  std::vector<Check> on_change;  // Guards that depend on nothing but which objects were found.
  std::vector<PyObject*> mro;    // Addresses only.
  mutable Stamp stamp;
};

struct Checks {
  Modes modes;
  bool hides_overrides = false;  // A mode or a subclass would otherwise see what they ask.
  std::vector<Check> sequence;
  size_t early_count = 0;  // The first so many tell alternatives apart.
  std::vector<Probe> probes;
  std::vector<Invocation> computations;
  std::vector<TensorGuard> tensors;
  std::vector<int32_t> distinct;  // Registers that must hold different objects.

  // Tensor work pushes the objects that checks read out of the cache, and each check would wait for
  // its own. So the addresses that an earlier pass read are all asked for at once.
  mutable std::vector<const void*> addresses;
  mutable uint32_t passes = 0;

  // Whether all hold. Leaves what was loaded in the registers.
  bool pass(const Blueprint& blueprint, Registers& registers, Program::Attempt& attempt) const;
  // The same, slowly and with every register loaded: the first check that fails, if one does. A
  // probe is named only where no guard in it is to blame.
  std::optional<Check> first_failure(const Blueprint& blueprint, Registers& registers,
                                     Program::Attempt& attempt, size_t& passed) const;
  // Whether something that they refer to has died, so that they can never pass again.
  [[nodiscard]] bool expired() const;
  // Moves guards into probes, and spares those the loads that nothing reads. `read` marks, by
  // register, what the rest of the segment reads.
  void simplify(std::vector<bool> read);

 private:
  void fold_size_guards(const std::vector<bool>& read, const std::vector<Probe*>& source);
  void note_addresses(const Registers& registers) const;
};

// Of a list, tuple, dict or set.
Py_ssize_t size_of(PyObject* container);

}  // namespace firesteel
