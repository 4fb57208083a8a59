#include "cpu/multiply.h"

#include <c10/core/impl/alloc_cpu.h>

#include "cpu/buffer.h"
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

Product depth_of(Product p, int64_t start, int64_t depth) {
  p.k = depth;
  if (p.left_depths != nullptr) {
    p.left_depths += start;
  } else {
    p.left += start * p.left_k;
  }
  p.right = p.right_at(start * p.right_k);
  return p;
}

// Equal parts of a result.
struct Grid {
  int64_t rows, columns;
  [[nodiscard]] int64_t cost() const {
    return (rows + kRowsPerPacking) * (columns + kColumnsPerReading);
  }
  [[nodiscard]] int64_t count(int64_t m, int64_t n) const {
    return divide_up(m, rows) * divide_up(n, columns);
  }
  [[nodiscard]] Part part(int64_t index, int64_t m, int64_t n) const {
    const int64_t across = divide_up(n, columns);
    const int64_t row = index / across * rows, column = index % across * columns;
    return {row, std::min(rows, m - row), column, std::min(columns, n - column)};
  }
};

// Threads that share the rows each pack all of the right operand, and threads that share the
// columns each read all of the left. The grid is the one whose busiest thread has least to do.
Grid grid_for(int64_t m, int64_t n, int64_t threads, int64_t unit) {
  const int64_t units = divide_up(n, unit);
  Grid best = {m, n};
  for (int64_t across = 1; across <= std::min(threads, units); ++across) {
    Grid grid = {divide_up(m, threads / across), std::min(n, divide_up(units, across) * unit)};
    // Less than a panel of the widest registers would leave some of those idle.
    if (m > kMostRowsForDots && grid.columns < n && grid.columns % simd::active().panel_width != 0)
      grid.columns = std::min(
          n, divide_up(grid.columns, simd::active().panel_width) * simd::active().panel_width);
    if (grid.cost() < best.cost()) best = grid;
  }
  return best;
}

Grid in_pieces(Grid grid) {
  if (grid.rows < kFewestRowsForPieces) return grid;
  int64_t pieces = 1;
  for (; pieces < kMostPieces && grid.columns % (2 * kProductPanel) == 0 &&
         grid.columns >= 2 * kFewestPieceColumns;
       pieces *= 2)
    grid.columns /= 2;
  for (; pieces < kMostPieces && grid.rows >= 2 * kFewestPieceRows; pieces *= 2)
    grid.rows = divide_up(grid.rows, 2);
  return grid;
}

// A small result with a long depth has too little for the threads to share.
int64_t depth_parts(const Product& p, int64_t threads) {
  const simd::Epilogue& e = p.epilogue;
  if (p.packed != nullptr || p.taps != nullptr || p.k < 2 * kShortestSharedDepth ||
      e != simd::Epilogue())
    return 1;
  int64_t best = 1, least = INT64_MAX;
  for (int64_t parts = 1; parts <= std::min(threads, p.k / kShortestSharedDepth); ++parts) {
    const int64_t cost =
        grid_for(p.m, p.n, threads / parts, kCacheLineFloats).cost() * divide_up(p.k, parts) +
        (parts > 1 ? p.m * p.n * parts / threads * kCostOfPartialSum : 0);
    if (cost >= least) continue;
    least = cost;
    best = parts;
  }
  return best;
}

void multiply_in_depths(const Product& p, int64_t parts, int64_t threads) {
  const Grid grid = grid_for(p.m, p.n, threads / parts, kCacheLineFloats);
  const int64_t cells = grid.count(p.m, p.n), area = p.m * p.n;
  const Buffer partial = Buffer::of_floats((parts - 1) * area);
  share_out(parts * cells, work_of(p.m, p.n, p.k), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t part = task / cells, start = p.k * part / parts;
      Product own = depth_of(p, start, p.k * (part + 1) / parts - start);
      if (part > 0) {
        own.out = partial.floats() + (part - 1) * area;
        own.out_m = p.n;
        own.out_rows = nullptr;
        own.adds = false;
      }
      multiply_here(part_of(own, grid.part(task % cells, p.m, p.n)));
    }
  });
  const simd::TileFunction add = simd::active().routine(simd::Routine::Add, 0);
  share_out(p.m, parts * area, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t part = 0; part + 1 < parts; ++part) {
        const simd::Tile tiles[] = {
            {p.out + (p.out_rows != nullptr ? p.out_rows[row] : row * p.out_m), 0},
            {partial.floats() + part * area + row * p.n, 0}};
        add(tiles, {0, {0, 1}}, 1, p.n);
      }
    }
  });
}

}  // namespace

void share_parts(int64_t m, int64_t n, int64_t k, c10::function_ref<void(Part)> compute,
                 int64_t unit) {
  const int64_t work = work_of(m, n, k), threads = threads_for(work);
  const Grid grid = threads == 1 ? Grid{m, n} : in_pieces(grid_for(m, n, threads, unit));
  const int64_t count = grid.count(m, n);
  // With one part each, a thread finds its own in its cache again.
  if (count <= threads) {
    return share_out(count, work, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) compute(grid.part(task, m, n));
    });
  }
  take_turns(count, work, [&](auto next) {
    for (int64_t task = next(); task >= 0; task = next()) compute(grid.part(task, m, n));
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
  const int64_t threads = threads_for(work_of(p.m, p.n, p.k));
  if (threads == 1) {
    count_work(work_of(p.m, p.n, p.k));
    return multiply_here(p);
  }
  if (const int64_t parts = depth_parts(p, threads); parts > 1)
    return multiply_in_depths(p, parts, threads);
  share_parts(
      p.m, p.n, p.k, [&](Part part) { multiply_here(part_of(p, part)); },
      p.packed != nullptr ? simd::active().panel_width : kCacheLineFloats);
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
