// Iterators over dicts, sets and deques. What one of those does after its container has changed
// depends on the container's memory, so by then it has to be real.
#pragma once

#include "interpreter/recording.h"

namespace firesteel {

class Serializer;

// The dict, set or deque that a virtual iterator goes through; else null.
Val iterated_table(const Val& iterator);

void watch_iterator(Recording& recording, const Val& object);

// Before a key or an element is added or removed. Throws NeedsCut if an iterator must be made
// first.
void prepare_to_reshape(Recording& recording, const Val& container);

// At an exit, after which anything may change a real container: gives each iterator over one a real
// counterpart, and returns those.
Vals shadow_iterators(Recording& recording, Serializer& serializer);
// For an exit that the segment goes on after.
void drop_shadow(const Val& iterator);

}  // namespace firesteel
