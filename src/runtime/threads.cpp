#include "runtime/threads.h"

#include <omp.h>
#include <pthread.h>

namespace firesteel {

void make_threads_safe_to_fork() {
  static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  static_cast<void>(registered);
}

}  // namespace firesteel
