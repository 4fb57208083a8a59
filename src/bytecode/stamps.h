// Ways to tell that a dict or a class is the same one as before, with the same contents.
#pragma once

#include <array>
#include <cstdint>

#include "bytecode/version.h"

namespace firesteel {

struct Stamp {
  const PyObject* subject = nullptr;  // Null if nothing can be told.
  uint64_t version = 0;
  bool operator==(const Stamp&) const = default;
};

#if PY_MINOR_VERSION >= 13
// Dicts no longer keep a version, so a watcher counts their changes and deaths. Those whose
// addresses collide share a count, which costs only a second look.
inline uint64_t& dict_version(PyObject* dict) {
  constexpr unsigned kBits = 12;
  static std::array<uint64_t, 1U << kBits> counts;
  return counts[reinterpret_cast<uintptr_t>(dict) * 0x9E3779B97F4A7C15ULL >> (64 - kBits)];
}
#else
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
inline uint64_t dict_version(PyObject* dict) {
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
}
#pragma GCC diagnostic pop
#endif

inline uint64_t type_version(PyObject* type) {
  return reinterpret_cast<PyTypeObject*>(type)->tp_version_tag;
}

// The stamp stays equal to {subject, its version} until the subject changes.
Stamp stamp_dict(PyObject* dict);
inline Stamp stamp_type(PyObject* type) {
  return type_version(type) == 0 ? Stamp() : Stamp{type, type_version(type)};
}

}  // namespace firesteel
