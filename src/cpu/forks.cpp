#include "cpu/forks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>

namespace firesteel::cpu {
namespace {

// `omp_pause_resource_all` of the runtime that torch has loaded. We link none of our own.
int (*pause_threads)(int kind) = nullptr;

void end_threads() {
  constexpr int kSoftly = 1;
  // A process that was itself forked may know of threads that it does not have. The folder has two
  // links, and one for each thread.
  struct stat tasks = {};
  if (stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink > 3) pause_threads(kSoftly);
}

}  // namespace

void make_threads_safe_to_fork() {
  pause_threads = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  if (pause_threads != nullptr) pthread_atfork(end_threads, nullptr, nullptr);
}

}  // namespace firesteel::cpu
