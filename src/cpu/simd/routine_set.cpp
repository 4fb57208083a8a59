#include "cpu/simd/families.h"
#include "cpu/simd/wide_vector.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

TileFunction routine(Routine kind, unsigned splats) {
  return info(kind).needs_rows() ? row_routine(kind) : pointwise_routine(kind, splats);
}

}  // namespace

extern const RoutineSet kRoutines;
const RoutineSet kRoutines = {
    {routine, gather, scatter, accumulate},
    {wide_routine, wide_gather, wide_scatter, wide_accumulate},
    FIRESTEEL_ISA_NAME,
    kPanelWidth,
    multiply,
    multiply_many,
    pack,
    dot_nibbles,
    widen_nibbles,
    twist,
    are_below,
    pair_up,
    slide,
    correlate,
    blend,
    {spread_input, spread_gradient, spread_filters, collect_output, collect_filters},
    multiply_wide,
    kHasWideFunctions};

}  // namespace firesteel::simd::FIRESTEEL_ISA
