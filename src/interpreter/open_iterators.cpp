#include "interpreter/open_iterators.h"

#include "interpreter/folding.h"
#include "interpreter/serializer.h"

namespace firesteel {
namespace {

void forget_closed_iterators(Recording& recording) {
  std::erase_if(recording.open_iterators, [](const Val& iterator) {
    return iterator->references == 1 || !iterator->is_virtual(ObjectKind::Iterator) ||
           !iterated_table(iterator);
  });
}

}  // namespace

Val iterated_table(const Val& iterator) {
  const Val& source = iterator->items()[0];
  const bool is_table = source->category == Category::Dict || source->category == Category::Set ||
                        source->category == Category::Deque;
  return is_table ? source : viewed_dict(source);
}

void watch_iterator(Recording& recording, const Val& object) {
  if (!object->is_virtual(ObjectKind::Iterator) || !iterated_table(object)) return;
  forget_closed_iterators(recording);
  recording.open_iterators.push_back(object);
}

void prepare_to_reshape(Recording& recording, const Val& container) {
  forget_closed_iterators(recording);
  for (const Val& iterator : recording.open_iterators) {
    if (iterated_table(iterator) != container) continue;
    if (container->is_virtual()) recording.add_effect(Effect::Kind::Build, {container});
    throw NeedsCut();
  }
  container->as<AggregateValue>().reshaped = true;
}

Vals shadow_iterators(Recording& recording, Serializer& serializer) {
  Vals shadowed;
  forget_closed_iterators(recording);
  for (const Val& iterator : recording.open_iterators) {
    const Val container = iterated_table(iterator);
    if (serializer.has(iterator) || container->type == &PyFrozenSet_Type ||
        (container->is_virtual() && !serializer.has(container)))
      continue;
    // Nothing tells whether a deque has changed, short of asking for its next item.
    if (container->category == Category::Deque) {
      serializer.operand(iterator);
      continue;
    }
    const Val real = recording.make(ObjectKind::Iterator, iterator->type, iterator->items());
    real->as<VirtualValue>().position = iterator->as<VirtualValue>().position;
    // The view stays virtual, and so says which dict this is.
    if (const Val& view = iterator->items()[0]; view != container)
      real->items()[0] = recording.make(ObjectKind::Made, view->type, view->items());
    serializer.operand(real);
    iterator->as<VirtualValue>().kind = ObjectKind::Shadow;
    iterator->items().push_back(real);
    shadowed.push_back(iterator);
  }
  return shadowed;
}

void drop_shadow(const Val& iterator) {
  iterator->as<VirtualValue>().kind = ObjectKind::Iterator;
  iterator->items().pop_back();
}

}  // namespace firesteel
