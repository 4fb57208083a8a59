#include "interpreter/value.h"

namespace firesteel {

void destroy(Value* value) {
  // One at a time, because a chain of values may be longer than the stack is deep.
  thread_local std::vector<Value*> waiting;
  thread_local bool destroying = false;
  value->unlink();
  waiting.push_back(value);
  if (std::exchange(destroying, true)) return;
  while (!waiting.empty()) {
    const Value* next = waiting.back();
    waiting.pop_back();
    delete next;
  }
  destroying = false;
}

}  // namespace firesteel
