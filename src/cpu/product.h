// What products, attention and convolution share.
#pragma once

#include "cpu/epilogue.h"

namespace firesteel::cpu {

// On this thread alone.
void multiply_here(const simd::Product& product);

// On torch's threads, where that pays.
void multiply(const simd::Product& product);

// Points the product at a packed copy if its right operand is frozen, and returns the copy's owner.
at::Tensor use_packed(simd::Product& product, ValueId right, const Workspace& workspace);

}  // namespace firesteel::cpu
