// Which CPython this is built for.
#pragma once

#include <Python.h>

#if PY_MAJOR_VERSION != 3 || PY_MINOR_VERSION < 11 || PY_MINOR_VERSION > 14 || \
    defined(Py_GIL_DISABLED)
#error "firesteel supports CPython 3.11 to 3.14, with the GIL"
#endif

namespace firesteel {

constexpr bool since_python(int minor) { return PY_MINOR_VERSION >= minor; }

}  // namespace firesteel
