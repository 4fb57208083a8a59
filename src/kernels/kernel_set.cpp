#include "kernels/families.h"

namespace firesteel::kernels::FIRESTEEL_ISA {
namespace {

StepKernel step(StepKind kind, unsigned splats) {
  return info(kind).needs_rows ? row_step(kind) : pointwise_step(kind, splats);
}

}  // namespace

extern const KernelSet kKernels;
const KernelSet kKernels = {{step, gather, scatter, accumulate},
                            {wide_step, wide_gather, wide_scatter, wide_accumulate},
                            FIRESTEEL_ISA_NAME,
                            multiply,
                            pack,
                            slide};

}  // namespace firesteel::kernels::FIRESTEEL_ISA
