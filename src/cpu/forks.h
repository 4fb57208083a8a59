#pragma once

namespace firesteel::cpu {

// A child hangs on OpenMP threads that only its parent had, and we use them for less work than
// eager does. So they are ended before a fork, and start again on either side when they are needed.
void make_threads_safe_to_fork();

}  // namespace firesteel::cpu
