#pragma once

#include "trace/trace.h"

namespace firesteel {

// Runs the checks of the latest alternatives again, to learn where the nearest of them fails.
std::optional<Miss> find_miss(std::span<const Segment* const> alternatives,
                              const Registers& inputs);

}  // namespace firesteel
