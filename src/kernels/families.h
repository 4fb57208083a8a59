// The parts of one instruction set's KernelSet, a source file each.
#pragma once

#include "kernels/kernels.h"

namespace firesteel::kernels::FIRESTEEL_ISA {

StepKernel pointwise_step(StepKind kind, unsigned splats);
StepKernel row_step(StepKind kind);
TransferKernel gather(Element element);
TransferKernel scatter(Element element);
void accumulate(Strided totals, Tile tile, int64_t rows, int64_t columns);
StepKernel wide_step(StepKind kind, unsigned splats);
TransferKernel wide_gather(Element element);
TransferKernel wide_scatter(Element element);
void wide_accumulate(Strided totals, Tile tile, int64_t rows, int64_t columns);
void multiply(const Product& product, float* scratch);
void multiply_by_dots(const Product& product);
void pack(const Product& product, float* to);
void slide(const WindowRow& row);

}  // namespace firesteel::kernels::FIRESTEEL_ISA
