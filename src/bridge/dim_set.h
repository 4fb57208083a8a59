#pragma once

#include <algorithm>
#include <cstdint>

namespace firesteel {

// A bit for each dimension; the last one stands for all further ones.
using DimSet = uint64_t;
inline constexpr DimSet kAllDims = ~DimSet{0};
inline DimSet dim_bit(size_t dim) { return DimSet{1} << std::min<size_t>(dim, 63); }

}  // namespace firesteel
