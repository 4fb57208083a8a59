// What products, attention and convolution share.
#pragma once

#include "cpu/epilogue.h"
#include "cpu/tuning.h"

namespace firesteel::cpu {

// Reading the right operand costs as much as a few rows of arithmetic.
inline int64_t work_of(int64_t m, int64_t n, int64_t k) { return (m + 4) * n * k / 4; }

// Some rows and columns of a product's result.
struct Part {
  int64_t row, rows, column, columns;
};

// Divides a result among torch's threads, where that pays. A part's columns start at a multiple of
// `unit`.
void share_parts(int64_t m, int64_t n, int64_t k, c10::function_ref<void(Part)> compute,
                 int64_t unit = kCacheLineFloats);

// This thread's working memory for the routines of products.
float* product_scratch();

// On this thread alone.
void multiply_here(const simd::Product& product);

// On torch's threads, where that pays.
void multiply(const simd::Product& product);

// Points the product at a packed copy if its right operand is frozen, and returns the copy's owner.
at::Tensor use_packed(simd::Product& product, ValueId right, const Workspace& workspace);

}  // namespace firesteel::cpu
