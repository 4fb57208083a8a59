#pragma once

#include "interpreter/recording.h"

namespace firesteel {

// The effects so far, with no tensor that a later one replaces before anything could see it. Such a
// tensor need never exist: a gradient that is cleared again, or a weight that is swapped back.
std::vector<Recording::PendingEffect> without_overwritten(Recording& recording);

}  // namespace firesteel
