#pragma once

#include "ops/derivation.h"

namespace firesteel {

// The derivative of a mean that leaves the sizes `kept`. With `restrides`, eager makes it
// contiguous.
bool spread_evenly(Derivation& d, const c10::DimVector& kept, bool restrides = false);

}  // namespace firesteel
