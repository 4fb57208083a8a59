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
void pack(const Product& product, float* to);
void pair_up(const Lines& from, const Pairs& to);
void slide(const WindowRow& row);
void multiply_wide(const WideProduct& product, float* scratch);

}  // namespace firesteel::simd::FIRESTEEL_ISA
