#include "runtime/product.h"

#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/accumulate.h>

#include "graph/frozen_weights.h"
#include "graph/per_thread.h"
#include "runtime/packed_weights.h"
#include "runtime/threads.h"

namespace firesteel {
namespace {

using kernels::kProductPanel;
using kernels::Product;

// Reading the right operand costs as much as a few rows of arithmetic.
int64_t work_of(const Product& p) { return (p.m + 4) * p.n * p.k / 4; }

Product part_of(Product p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  p.m = rows;
  p.n = columns;
  if (p.left_rows != nullptr) {
    p.left_rows += row;
  } else {
    p.left += row * p.left_m;
  }
  const int64_t offset = p.out_rows != nullptr ? 0 : row * p.out_m;
  if (p.out_rows != nullptr) p.out_rows += row;
  p.out += offset + column;
  p.right += column * p.right_n;
  if (p.packed != nullptr) p.packed += column * p.k;
  p.epilogue = shifted(p.epilogue, offset, column);
  return p;
}

}  // namespace

void multiply_here(const Product& product) {
  struct Scratch {
    std::unique_ptr<void, void (*)(void*)> memory = {
        c10::alloc_cpu(kernels::kProductScratch * sizeof(float)), c10::free_cpu};
  };
  static const PerThread<Scratch> by_thread;
  kernels::active().multiply(product, static_cast<float*>(by_thread.get().memory.get()));
}

// Threads that share the rows each pack all of the right operand, and threads that share the
// columns each read all of the left. The grid is the one whose busiest thread has least to do.
void multiply(const Product& p) {
  const int64_t threads = threads_for(work_of(p));
  if (threads == 1) return multiply_here(p);
  const int64_t panels = divide_up(p.n, kProductPanel);
  int64_t best = INT64_MAX, rows = p.m, columns = p.n;
  for (int64_t across = 1; across <= std::min(threads, panels); ++across) {
    const int64_t height = divide_up(p.m, threads / across);
    const int64_t width = std::min(p.n, divide_up(panels, across) * kProductPanel);
    constexpr int64_t kRowsPerPacking = 16, kColumnsPerReading = 8;
    const int64_t cost = (height + kRowsPerPacking) * (width + kColumnsPerReading);
    if (cost >= best) continue;
    best = cost;
    rows = height;
    columns = width;
  }
  const int64_t across = divide_up(p.n, columns);
  in_parallel(across * divide_up(p.m, rows), 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / across * rows, column = task % across * columns;
      multiply_here(
          part_of(p, row, std::min(rows, p.m - row), column, std::min(columns, p.n - column)));
    }
  });
}

kernels::Epilogue epilogue_of(const EpilogueForm& form, const Workspace& workspace) {
  return {workspace.floats(form.bias),
          workspace.floats(form.scale),
          workspace.floats(form.shift),
          workspace.floats(form.residual),
          form.low,
          form.high,
          form.activation ? kernels::active().step(*form.activation, 0) : nullptr};
}

kernels::Epilogue shifted(kernels::Epilogue epilogue, int64_t offset, int64_t column) {
  for (const float** by_column : {&epilogue.bias, &epilogue.scale, &epilogue.shift}) {
    if (*by_column != nullptr) *by_column += column;
  }
  if (epilogue.residual != nullptr) epilogue.residual += offset + column;
  return epilogue;
}

at::Tensor use_packed(Product& product, ValueId right, const Workspace& workspace) {
  const Graph& graph = workspace.plan().graph;
  const ValueId weight = graph.storage(right);
  // One row reads each weight once, as it lies.
  const bool pays = product.m > 1 || product.right_k != 1;
  if (!graph.frozen_weights || !graph.values[weight].is_weight || !pays ||
      workspace.plan().places[right].slot != workspace.plan().slots[weight]) {
    return {};
  }
  at::Tensor packed =
      graph.frozen_weights->copies<PackedWeights>()->get(workspace.tensor(weight), product);
  if (packed.defined()) product.packed = packed.const_data_ptr<float>();
  return packed;
}

void run(const ProductForm& form, Workspace& workspace) {
  auto* out = static_cast<float*>(workspace.write(form.out.value));
  Product whole = {workspace.floats(form.left.value),
                   form.left.row_stride,
                   form.left.column_stride,
                   workspace.floats(form.right.value),
                   form.right.row_stride,
                   form.right.column_stride,
                   out,
                   form.out.row_stride,
                   form.m,
                   form.n,
                   form.k,
                   epilogue_of(form.epilogue, workspace)};
  if (form.batch.empty()) {
    const at::Tensor packed = use_packed(whole, form.right.value, workspace);
    return multiply(whole);
  }
  const auto matrix = [&](int64_t index) {
    Product one = whole;
    one.left += offset_at(index, form.batch, form.left.batch_strides);
    one.right += offset_at(index, form.batch, form.right.batch_strides);
    one.out += offset_at(index, form.batch, form.out.batch_strides);
    return one;
  };
  const int64_t matrices = c10::multiply_integers(form.batch);
  if (matrices < at::get_num_threads()) {
    for (int64_t index = 0; index < matrices; ++index) multiply(matrix(index));
    return;
  }
  share_out(matrices, matrices * work_of(whole), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) multiply_here(matrix(index));
  });
}

}  // namespace firesteel
