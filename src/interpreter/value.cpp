#include "interpreter/value.h"

#include <stdexcept>

namespace firesteel {

bool Value::is_flexible() {
  if (const auto* scalar = if_is<ScalarValue>()) return scalar->flexible;
  if (const auto* tensor = if_is<TensorValue>()) return tensor->flexible;
  return tag == Tag::Container && as<ContainerValue>().flexible;
}

void Value::keep_field(Field field) {
  if (auto* owner = if_is<ObjectValue>()) owner->fields.push_back(std::move(field));
}

void Value::throw_wrong_kind() const {
  throw std::logic_error("a value of type " + std::string(type->tp_name) +
                         " is taken for another kind");
}

void ObjectValue::clear() {
  fields.clear();
  attributes = {};
}

void TensorValue::clear() {
  recipe = {};
  ObjectValue::clear();
}

void AggregateValue::clear() {
  items.clear();
  table.reset();
  ObjectValue::clear();
}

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
