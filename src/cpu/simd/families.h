// The parts of one instruction set's RoutineSet, a source file each.
#pragma once

#include "cpu/simd/routines.h"

namespace firesteel::simd::FIRESTEEL_ISA {

TileFunction pointwise_routine(Routine kind, unsigned splats);
TileFunction row_routine(Routine kind);
Transfer gather(Element element);
Transfer scatter(Element element);
void accumulate(Strided totals, Tile tile, int64_t rows, int64_t columns);
TileFunction wide_routine(Routine kind, unsigned splats);
Transfer wide_gather(Element element);
Transfer wide_scatter(Element element);
void wide_accumulate(Strided totals, Tile tile, int64_t rows, int64_t columns);
void multiply(const Product& product, float* scratch);
void multiply_by_dots(const Product& product);
void multiply_many(const Product& first, const Batch& batch);
void pack(const Product& product, float* to);
void dot_nibbles(const Nibbles& right, const float* left, const float* sums, float* out);
void widen_nibbles(const Nibbles& from, float* to);
void twist(uint32_t* state);
void are_below(const uint32_t* words, uint64_t bound, bool* out, int64_t count);
void pair_up(const Lines& from, const Pairs& to);
void slide(const WindowRow& row);
void correlate(const WindowRow& row, float* totals);
void blend(const Blend& blend);
void spread_input(const float* const* pixels, Planes to, int64_t channels);
void spread_gradient(const float* const* pixels, Planes to, int64_t channels);
void spread_filters(const Filters& filters, Planes to);
bool collect_output(Planes from, float* out, const int64_t* offsets, int64_t channels,
                    const Epilogue& epilogue);
bool collect_filters(Planes from, float* out, int64_t tap_stride, int64_t channels);
void multiply_wide(const WideProduct& product, float* scratch);

}  // namespace firesteel::simd::FIRESTEEL_ISA
