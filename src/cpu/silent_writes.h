// Counts the writes that torch's ops make without raising a version, as fused optimizers and
// collectives do.
#pragma once

#include <c10/core/Storage.h>

namespace firesteel::cpu {

// From now on, for good. It slows those ops a little, so it waits until somebody needs it.
void watch_silent_writes();

// It changes with each such write to the storage, and now and then with one to another.
uint32_t silent_writes_to(const c10::Storage& storage);

}  // namespace firesteel::cpu
