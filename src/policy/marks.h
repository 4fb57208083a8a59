// The kinds that users have given to functions, classes and objects. Marks hold them weakly.
#pragma once

#include "policy/policy.h"

namespace firesteel {

void set_mark(PyObject* marked, CallKind kind);

// The object's own mark, or that of its class or a base. The object may be null.
std::optional<CallKind> find_mark(PyObject* callable, PyTypeObject* type);

// Whether another object with the same code, or of the same class, could have another mark. The
// callable's identity must then be guarded.
bool identity_decides(PyObject* callable);

// Changes whenever traces that were recorded before must be dropped.
uint64_t policy_epoch();
void advance_policy_epoch();

}  // namespace firesteel
