#pragma once

#include <pthread.h>

#include <memory>
#include <new>

namespace firesteel {

// One T for each thread. The C library aborts where it has no memory for a `thread_local` or for
// the note of its destructor, and this throws.
template <typename T>
class PerThread {
 public:
  PerThread() {
    if (pthread_key_create(&key_, [](void* own) { delete static_cast<T*>(own); }) != 0)
      throw std::bad_alloc();
  }
  PerThread(const PerThread&) = delete;
  PerThread& operator=(const PerThread&) = delete;

  [[nodiscard]] T& get() const {
    if (void* own = pthread_getspecific(key_)) return *static_cast<T*>(own);
    auto made = std::make_unique<T>();
    if (pthread_setspecific(key_, made.get()) != 0) throw std::bad_alloc();
    return *made.release();
  }

 private:
  pthread_key_t key_ = {};
};

}  // namespace firesteel
