#include "interpreter/value.h"

namespace firesteel {

void destroy(Value* value) {
  // One at a time, because a chain of values may be longer than the stack is deep.
  // They wait in a list of their own links, which takes no memory.
  thread_local Value* waiting = nullptr;
  thread_local bool destroying = false;
  value->unlink();
  value->next = std::exchange(waiting, value);
  if (std::exchange(destroying, true)) return;
  while (waiting != nullptr) {
    Value* next = waiting;
    waiting = std::exchange(next->next, next);
    delete next;
  }
  destroying = false;
}

}  // namespace firesteel
