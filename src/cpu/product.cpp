#include "cpu/product.h"

#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/accumulate.h>

#include "cpu/kernels.h"
#include "cpu/packed_weights.h"
#include "cpu/threads.h"
#include "graph/frozen_weights.h"
#include "graph/per_thread.h"

namespace firesteel::cpu {
namespace {

using simd::kProductPanel;
using simd::Product;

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

// torch's BLAS is MKL, which leaves AMD's processors half idle.
bool is_for_blas(const ProductForm& form) {
#if defined(__x86_64__)
  if (__builtin_cpu_is("amd")) return false;
#endif
  return form.m >= kFewestRowsForBlas && std::min(form.n, form.k) >= kNarrowestForBlas;
}

struct ProductKernel final : Kernel {
  ProductKernel(const Graph& graph, ProductForm given)
      : form(std::move(given)), epilogue(Epilogue::of(graph, form).value()) {
    form.epilogue = {};
  }
  void run(Workspace& workspace) const override;
  [[nodiscard]] std::string describe() const override {
    return c10::str(form.m, 'x', form.k, 'x', form.n, " -> %", form.out.value, epilogue.describe());
  }

  ProductForm form;
  Epilogue epilogue;
};

void ProductKernel::run(Workspace& workspace) const {
  auto* out = static_cast<float*>(workspace.write(form.out.value));
  Product whole = {floats_of(workspace, form.left.value),
                   form.left.row_stride,
                   form.left.column_stride,
                   floats_of(workspace, form.right.value),
                   form.right.row_stride,
                   form.right.column_stride,
                   out,
                   form.out.row_stride,
                   form.m,
                   form.n,
                   form.k,
                   epilogue.bound_to(workspace)};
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

}  // namespace

void multiply_here(const Product& product) {
  struct Scratch {
    std::unique_ptr<void, void (*)(void*)> memory = {
        c10::alloc_cpu(simd::kProductScratch * sizeof(float)), c10::free_cpu};
  };
  static const PerThread<Scratch> by_thread;
  simd::active().multiply(product, static_cast<float*>(by_thread.get().memory.get()));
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

bool has_kernel(const Graph& graph, const ProductForm& form) {
  return !is_for_blas(form) && (form.n == 1 || form.out.column_stride == 1) &&
         Epilogue::of(graph, form);
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, ProductForm form) {
  return std::make_unique<ProductKernel>(graph, std::move(form));
}

}  // namespace firesteel::cpu
