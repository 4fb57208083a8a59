#include "policy/marks.h"

#include <unordered_map>

#include "bytecode/internals.h"

namespace firesteel {
namespace {

struct Mark {
  Ref marked;  // A weak reference where the object allows one.
  bool weak;
  CallKind kind;
  const void* family;

  [[nodiscard]] PyObject* object() const { return weak ? referent_of(marked.get()) : marked.get(); }
};

struct Marks {
  std::unordered_map<PyObject*, Mark> by_address;
  std::unordered_map<const void*, int> families;
};

Marks& marks() {
  static Marks& all = *new Marks();
  return all;
}

uint64_t epoch = 0;

const void* family_of(PyObject* object) {
  return PyFunction_Check(object) ? PyFunction_GET_CODE(object) : as_object(Py_TYPE(object));
}

std::optional<CallKind> own_mark(PyObject* object) {
  const auto found = marks().by_address.find(object);
  if (found == marks().by_address.end() || found->second.object() != object) return std::nullopt;
  return found->second.kind;
}

}  // namespace

void set_mark(PyObject* marked, CallKind kind) {
  if (own_mark(marked) == kind) return;
  std::erase_if(marks().by_address, [&](const auto& entry) {
    const bool stale = entry.first == marked || entry.second.object() != entry.first;
    if (stale && --marks().families[entry.second.family] == 0)
      marks().families.erase(entry.second.family);
    return stale;
  });
  const bool weak = Py_TYPE(marked)->tp_weaklistoffset != 0;
  Ref held = weak ? checked(PyWeakref_NewRef(marked, nullptr)) : Ref::borrow(marked);
  marks().by_address.emplace(marked, Mark{std::move(held), weak, kind, family_of(marked)});
  ++marks().families[family_of(marked)];
  advance_policy_epoch();
}

std::optional<CallKind> find_mark(PyObject* callable, PyTypeObject* type) {
  if (marks().by_address.empty() || PyType_FastSubclass(type, Py_TPFLAGS_TYPE_SUBCLASS))
    return std::nullopt;
  if (const auto own = own_mark(callable)) return own;
  for (PyObject* base : tuple_items(type->tp_mro)) {
    if (const auto inherited = own_mark(base)) return inherited;
  }
  return std::nullopt;
}

bool identity_decides(PyObject* callable) { return marks().families.contains(family_of(callable)); }

uint64_t policy_epoch() { return epoch; }

void advance_policy_epoch() { ++epoch; }

}  // namespace firesteel
