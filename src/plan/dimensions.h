#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/DimVector.h>

#include <span>

namespace firesteel {

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Orders a loop's dimensions as its tensors have them in memory, and merges those that all of them
// walk as one. Gives the sizes, innermost first, and rewrites each tensor's strides to match. There
// are at least `fewest`. With `keeps_rows` the last dimension stays whole, and innermost.
c10::DimVector merge_dimensions(c10::IntArrayRef domain, std::span<c10::DimVector* const> strides,
                                bool keeps_rows, size_t fewest);

}  // namespace firesteel
