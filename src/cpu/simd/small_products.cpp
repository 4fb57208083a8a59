// Batches of matrices that are too small to pack, or to fill a register.
#include "cpu/simd/epilogue.h"
#include "cpu/simd/families.h"

namespace firesteel::simd::FIRESTEEL_ISA {
namespace {

// `Columns` results of each row, from `column` on. A `Depth` of 0 is the product's own.
template <int Columns, int Depth>
void by_numbers(const Product p, const Batch batch, int64_t column) {
  const int64_t depth = Depth > 0 ? Depth : p.k;
  for (int64_t index = 0; index < batch.count; ++index) {
    const float* right =
        static_cast<const float*>(p.right) + index * batch.right + column * p.right_n;
    for (int64_t row = 0; row < p.m; ++row) {
      const float* left = p.left + index * batch.left + row * p.left_m;
      float sums[Columns] = {};
      for (int64_t k = 0; k < depth; ++k) {
        for (int j = 0; j < Columns; ++j)
          sums[j] += left[k * p.left_k] * right[k * p.right_k + j * p.right_n];
      }
      for (int j = 0; j < Columns; ++j)
        p.out[index * batch.out + row * p.out_m + column + j] = sums[j];
    }
  }
}

template <int Columns>
void by_numbers(const Product& p, const Batch& batch, int64_t column) {
  if constexpr (Columns > 1) {
    if (p.n - column < Columns) return by_numbers<Columns - 1>(p, batch, column);
  }
  if (p.k == 1) return by_numbers<Columns, 1>(p, batch, column);
  if (p.k == 2) return by_numbers<Columns, 2>(p, batch, column);
  if (p.k == 3) return by_numbers<Columns, 3>(p, batch, column);
  return p.k == 4 ? by_numbers<Columns, 4>(p, batch, column)
                  : by_numbers<Columns, 0>(p, batch, column);
}

void by_vectors(const Product p, const Batch batch) {
  for (int64_t index = 0; index < batch.count; ++index) {
    const float* right = static_cast<const float*>(p.right) + index * batch.right;
    for (int64_t row = 0; row < p.m; ++row) {
      const float* left = p.left + index * batch.left + row * p.left_m;
      for (int64_t next = 0; next < p.n; next += kLanes) {
        const int64_t column = smaller(next, p.n - kLanes);
        Floats sum{};
        for (int64_t k = 0; k < p.k; ++k)
          sum = mul_add(splat(left[k * p.left_k]), load(right + k * p.right_k + column), sum);
        store(p.out + index * batch.out + row * p.out_m + column, sum);
      }
    }
  }
}

}  // namespace

void multiply_many(const Product& first, const Batch& batch) {
  constexpr int kColumns = 4;
  if (first.n >= kLanes && first.right_n == 1) {
    by_vectors(first, batch);
  } else {
    for (int64_t column = 0; column < first.n; column += kColumns)
      by_numbers<kColumns>(first, batch, column);
  }
  if (is_idle(first.epilogue) && first.epilogue.activation == nullptr) return;
  for (int64_t index = 0; index < batch.count; ++index)
    finish_all(first.epilogue, first.out + index * batch.out, first.out_m, first.m, first.n);
}

}  // namespace firesteel::simd::FIRESTEEL_ISA
