#include "cpu/multiply.h"

#include <c10/core/impl/alloc_cpu.h>

#include "cpu/packed_weights.h"
#include "cpu/threads.h"
#include "graph/frozen_weights.h"
#include "graph/per_thread.h"

namespace firesteel::cpu {
namespace {

using simd::kProductPanel;
using simd::Product;

Product part_of(Product p, Part part) {
  p.m = part.rows;
  p.n = part.columns;
  if (p.left_rows != nullptr) {
    p.left_rows += part.row;
  } else {
    p.left += part.row * p.left_m;
  }
  const int64_t offset = p.out_rows != nullptr ? 0 : part.row * p.out_m;
  if (p.out_rows != nullptr) p.out_rows += part.row;
  p.out += offset + part.column;
  p.right = p.right_at(part.column * p.right_n);
  if (p.packed != nullptr) p.packed += part.column * p.k;
  p.epilogue = shifted(p.epilogue, offset, part.column);
  return p;
}

}  // namespace

// Threads that share the rows each pack all of the right operand, and threads that share the
// columns each read all of the left. The grid is the one whose busiest thread has least to do.
void share_parts(int64_t m, int64_t n, int64_t k, c10::function_ref<void(Part)> compute) {
  const int64_t threads = threads_for(work_of(m, n, k));
  if (threads == 1) return compute({0, m, 0, n});
  const int64_t panels = divide_up(n, kProductPanel);
  int64_t best = INT64_MAX, rows = m, columns = n;
  for (int64_t across = 1; across <= std::min(threads, panels); ++across) {
    const int64_t height = divide_up(m, threads / across);
    const int64_t width = std::min(n, divide_up(panels, across) * kProductPanel);
    const int64_t cost = (height + kRowsPerPacking) * (width + kColumnsPerReading);
    if (cost >= best) continue;
    best = cost;
    rows = height;
    columns = width;
  }
  const int64_t across = divide_up(n, columns);
  in_parallel(across * divide_up(m, rows), 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / across * rows, column = task % across * columns;
      compute({row, std::min(rows, m - row), column, std::min(columns, n - column)});
    }
  });
}

float* product_scratch() {
  struct Scratch {
    std::unique_ptr<void, void (*)(void*)> memory = {
        c10::alloc_cpu(simd::kProductScratch * sizeof(float)), c10::free_cpu};
  };
  static const PerThread<Scratch> by_thread;
  return static_cast<float*>(by_thread.get().memory.get());
}

void multiply_here(const Product& product) { simd::active().multiply(product, product_scratch()); }

void multiply(const Product& p) {
  if (threads_for(work_of(p.m, p.n, p.k)) == 1) return multiply_here(p);
  share_parts(p.m, p.n, p.k, [&](Part part) { multiply_here(part_of(p, part)); });
}

at::Tensor use_packed(Product& product, ValueId right, const Workspace& workspace) {
  const Graph& graph = workspace.plan().graph;
  const ValueId weight = graph.storage(right);
  // One row reads each weight once, as it lies.
  const bool pays =
      (product.m > 1 || product.right_k != 1) && product.right_type == simd::Element::Float32;
  if (!graph.frozen_weights || !graph.values[weight].is_weight || !pays ||
      workspace.plan().places[right].slot != workspace.plan().slots[weight]) {
    return {};
  }
  at::Tensor packed =
      graph.frozen_weights->copies<PackedWeights>()->get(workspace.tensor(weight), product);
  if (packed.defined()) product.packed = packed.const_data_ptr<float>();
  return packed;
}

}  // namespace firesteel::cpu
