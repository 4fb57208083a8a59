// Half precision on the processor's matrix instructions, such as AMX, through torch's `brgemm`.
#pragma once

#include "cpu/multiply.h"

namespace firesteel::cpu {

// Whether torch multiplies this dtype with such instructions, and there is enough work for them.
// Our own routines would then be slower.
bool is_for_matrix_units(c10::ScalarType dtype, int64_t rows, int64_t multiplications);

struct UnitProduct {
  c10::ScalarType dtype;
  simd::Lines left, right;
};

// Whether `brgemm` runs here, and reads its operands as we lay them out. It is tried once.
bool can_drive_units(c10::ScalarType dtype);

// Whether torch's own product is not much quicker than ours. The two are timed once for each class
// of shapes, because no rule has been measured.
bool units_keep_up(const ProductForm& form);

// On this thread. `finish` gets each block of the result as sums in float32, and may overwrite
// them.
void multiply_on_units(const UnitProduct& product,
                       c10::function_ref<void(Part block, simd::Tile sums)> finish);

}  // namespace firesteel::cpu
