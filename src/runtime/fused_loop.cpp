#include <c10/util/accumulate.h>

#include "runtime/threads.h"
#include "runtime/workspace.h"

namespace firesteel {
namespace {

using Stream = FusedLoop::Stream;
using Addresses = c10::SmallVector<char*, 16>;

// One thread's pass over a range of tiles.
class TileRunner {
 public:
  TileRunner(const FusedLoop& loop, const Workspace& workspace, const Addresses& bases)
      : loop_(loop), bases_(bases), scratch_(loop.scratch_floats * int64_t{sizeof(float)}) {
    tiles_.resize_for_overwrite(loop.tiles.size());
    numbers_.resize_for_overwrite(loop.tiles.size());
    for (size_t i = 0; i < loop.tiles.size(); ++i) {
      const FusedLoop::TileHome& home = loop.tiles[i];
      float* data = &numbers_[i];
      switch (home.kind) {
        case FusedLoop::TileHome::Kind::Memory: break;
        case FusedLoop::TileHome::Kind::Scratch: data = scratch_.floats() + home.index; break;
        case FusedLoop::TileHome::Kind::Constant: *data = loop.constants[home.index]; break;
        case FusedLoop::TileHome::Kind::Number:
          *data = static_cast<float>(workspace.number(home.index).toDouble());
          break;
      }
      tiles_[i] = {data, home.row_stride};
    }
  }

  void run(int64_t begin, int64_t end) {
    const int64_t across = divide_up(loop_.columns, loop_.tile_columns);
    const int64_t down = divide_up(loop_.rows, loop_.tile_rows);
    column_ = begin % across * loop_.tile_columns;
    row_ = begin / across % down * loop_.tile_rows;
    int64_t outer = begin / across / down;
    move_to(outer);
    for (int64_t tile = begin; tile < end; ++tile) {
      run_tile(std::min(loop_.tile_rows, loop_.rows - row_),
               std::min(loop_.tile_columns, loop_.columns - column_));
      column_ += loop_.tile_columns;
      if (column_ < loop_.columns) continue;
      column_ = 0;
      row_ += loop_.tile_rows;
      if (row_ < loop_.rows) continue;
      row_ = 0;
      if (tile + 1 < end) move_to(++outer);
    }
  }

 private:
  void move_to(int64_t outer) {
    planes_.clear();
    for (const auto* streams : {&loop_.stores, &loop_.loads}) {
      for (const Stream& stream : *streams) {
        const int64_t offset = offset_at(outer, loop_.outer, stream.outer_strides);
        planes_.push_back(bases_[planes_.size()] + offset * stream.item_bytes);
      }
    }
  }

  [[nodiscard]] kernels::Strided memory(const Stream& stream, size_t index) const {
    const int64_t offset = row_ * stream.row_stride + column_ * stream.column_stride;
    return {planes_[index] + offset * stream.item_bytes, stream.row_stride, stream.column_stride};
  }

  void run_tile(int64_t rows, int64_t columns) {
    size_t index = 0;
    for (const Stream& store : loop_.stores) {
      if (store.transfer == nullptr)
        tiles_[store.tile].data = static_cast<float*>(memory(store, index).data);
      ++index;
    }
    for (const Stream& load : loop_.loads) {
      const kernels::Strided from = memory(load, index++);
      if (load.transfer == nullptr) {
        tiles_[load.tile].data = static_cast<float*>(from.data);
      } else {
        load.transfer(from, tiles_[load.tile], rows, load.per_row ? 1 : columns);
      }
    }
    // By FusedLoop::Extent.
    const int64_t heights[] = {1, rows, 1, rows}, widths[] = {rows * columns, columns, rows, 1};
    for (const FusedLoop::Instruction& instruction : loop_.instructions) {
      const auto extent = static_cast<size_t>(instruction.extent);
      instruction.kernel(tiles_.data(), instruction.operands, heights[extent], widths[extent]);
    }
    index = 0;
    for (const Stream& store : loop_.stores) {
      if (store.transfer != nullptr) {
        store.transfer(memory(store, index), tiles_[store.tile], rows, store.per_row ? 1 : columns);
      }
      ++index;
    }
  }

  const FusedLoop& loop_;
  const Addresses& bases_;
  Buffer scratch_;
  c10::SmallVector<kernels::Tile, 32> tiles_;
  c10::SmallVector<float, 32> numbers_;
  Addresses planes_;
  int64_t row_ = 0, column_ = 0;
};

}  // namespace

void run(const FusedLoop& loop, Workspace& workspace) {
  Addresses bases;
  for (const Stream& store : loop.stores)
    bases.push_back(static_cast<char*>(workspace.write(store.value)));
  for (const Stream& load : loop.loads) {
    bases.push_back(static_cast<char*>(const_cast<void*>(workspace.read(load.value))));
  }
  const int64_t planes = c10::multiply_integers(loop.outer);
  const int64_t tiles =
      planes * divide_up(loop.rows, loop.tile_rows) * divide_up(loop.columns, loop.tile_columns);
  const int64_t work = planes * loop.rows * loop.columns * (std::ssize(loop.instructions) + 1);
  share_out(tiles, work, [&](int64_t begin, int64_t end) {
    TileRunner(loop, workspace, bases).run(begin, end);
  });
}

}  // namespace firesteel
