#define Py_BUILD_CORE
#include "bytecode/eval_loop.h"
#if PY_MINOR_VERSION < 13
// C++20 has no <stdatomic.h>. The compiler's built-ins give these headers the same layout.
#undef HAVE_STD_ATOMIC
#include <internal/pycore_runtime.h>
#endif

namespace firesteel {

bool signal_is_pending([[maybe_unused]] PyThreadState* thread) {
#if PY_MINOR_VERSION >= 13
  constexpr uintptr_t kSignalsPending = 1U << 1U;
  return (__atomic_load_n(&thread->eval_breaker, __ATOMIC_RELAXED) & kSignalsPending) != 0;
#else
  return __atomic_load_n(&_PyRuntime.ceval.signals_pending._value, __ATOMIC_RELAXED) != 0 &&
         _PyRuntime.main_thread == PyThread_get_thread_ident();
#endif
}

Ref run_signal_handlers() {
  Ref exception;
  // After an error CPython leaves its flag up, for the handlers that have yet to run.
  while (signal_is_pending(PyThreadState_Get()) && Py_MakePendingCalls() < 0)
    exception = take_exception();
  return exception;
}

bool has_other_threads() {
  const PyThreadState* thread = PyThreadState_Get();
  return thread->prev != nullptr || thread->next != nullptr;
}

}  // namespace firesteel
