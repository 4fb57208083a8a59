#define Py_BUILD_CORE
#include "bytecode/eval_loop.h"
#if PY_MINOR_VERSION < 13
// C++20 has no <stdatomic.h>. The compiler's built-ins give these headers the same layout.
#undef HAVE_STD_ATOMIC
#undef _PyGC_FINALIZED  // 3.12 has it as a macro outside the core, and as a function inside.
#include <internal/pycore_runtime.h>
#endif

#include <atomic>

namespace firesteel {
namespace {

// The thread for which an exception has been put off. Only the main one runs handlers.
std::atomic<PyThreadState*> is_owed_exception = nullptr;

}  // namespace

void raise_later(Ref exception) {
  const auto raise = [](void* kept) {
    is_owed_exception = nullptr;
    restore_exception(Ref::steal(static_cast<PyObject*>(kept)));
    return -1;
  };
  // A lack of memory may pass too, and was then of no consequence.
  if (PyErr_GivenExceptionMatches(exception.get(), PyExc_MemoryError) != 0 ||
      Py_AddPendingCall(raise, exception.get()) != 0)
    return;
  exception.release();
  is_owed_exception = PyThreadState_Get();
}

bool signal_is_pending(PyThreadState* thread) {
  if (is_owed_exception.load(std::memory_order_relaxed) == thread) return true;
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
