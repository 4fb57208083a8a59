#include "runtime/forks.h"

#include <omp.h>
#include <pthread.h>
#include <sys/stat.h>

namespace firesteel {
namespace {

void end_threads() {
  // A process that was itself forked may know of threads that it does not have. The folder has two
  // links, and one for each thread.
  struct stat tasks = {};
  if (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink > 3)
    omp_pause_resource_all(omp_pause_soft);
}

}  // namespace

void make_threads_safe_to_fork() { pthread_atfork(end_threads, nullptr, nullptr); }

}  // namespace firesteel
