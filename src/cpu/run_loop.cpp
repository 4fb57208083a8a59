#include <c10/util/accumulate.h>

#include "cpu/buffer.h"
#include "cpu/threads.h"
#include "cpu/tiled_loop.h"
#include "runtime/workspace.h"

namespace firesteel::cpu {
namespace {

using Stream = TiledLoop::Stream;
using Addresses = c10::SmallVector<char*, 16>;

// One thread's pass over a range of tiles.
class TileRunner {
 public:
  TileRunner(const TiledLoop& loop, const Workspace& workspace, Addresses bases)
      : loop_(loop),
        bases_(std::move(bases)),
        scratch_(loop.scratch_floats * int64_t{sizeof(float)}) {
    tiles_.resize_for_overwrite(loop.tiles.size());
    numbers_.resize_for_overwrite(loop.tiles.size());
    for (size_t i = 0; i < loop.tiles.size(); ++i) {
      const TiledLoop::TileHome& home = loop.tiles[i];
      auto* data = reinterpret_cast<float*>(&numbers_[i]);
      const auto hold = [&](double number) {
        numbers_[i] = number;
        if (const auto narrow = static_cast<float>(number); !loop.wide)
          std::memcpy(data, &narrow, sizeof narrow);
      };
      switch (home.kind) {
        case TiledLoop::TileHome::Kind::Memory: break;
        case TiledLoop::TileHome::Kind::Scratch: data = scratch_.floats() + home.index; break;
        case TiledLoop::TileHome::Kind::Constant: hold(loop.constants[home.index]); break;
        case TiledLoop::TileHome::Kind::Number:
          hold(workspace.number(home.index).toDouble());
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
    clear_partial_sums();
    for (int64_t tile = begin; tile < end; ++tile) {
      run_tile(std::min(loop_.tile_rows, loop_.rows - row_),
               std::min(loop_.tile_columns, loop_.columns - column_));
      column_ += loop_.tile_columns;
      if (column_ < loop_.columns) continue;
      column_ = 0;
      row_ += loop_.tile_rows;
      partial_rows_ += loop_.tile_rows;
      if (partial_rows_ >= kRowsInPartialSum || row_ >= loop_.rows) add_partial_sums();
      if (row_ < loop_.rows) continue;
      row_ = 0;
      if (tile + 1 < end) move_to(++outer);
    }
    add_partial_sums();
  }

  void run_at(c10::ArrayRef<char*> addresses, int64_t columns) {
    planes_.assign(addresses.begin(), addresses.end());
    run_tile(1, columns);
  }

 private:
  void clear_partial_sums() {
    partial_rows_ = 0;
    for (const Stream& sum : loop_.sums) {
      if (sum.partial >= 0) std::fill_n(scratch_.floats() + sum.partial, loop_.columns, 0.F);
    }
  }

  void add_partial_sums() {
    size_t index = loop_.stores.size() + loop_.loads.size();
    for (const Stream& sum : loop_.sums) {
      if (sum.partial >= 0)
        accumulate_({planes_[index], 0, 1}, {scratch_.floats() + sum.partial, 0}, 1, loop_.columns);
      ++index;
    }
    clear_partial_sums();
  }

  void move_to(int64_t outer) {
    planes_.clear();
    for (const auto* streams : {&loop_.stores, &loop_.loads, &loop_.sums}) {
      for (const Stream& stream : *streams) {
        const int64_t offset = offset_at(outer, loop_.outer, stream.outer_strides);
        planes_.push_back(bases_[planes_.size()] + offset * stream.item_bytes);
      }
    }
  }

  [[nodiscard]] simd::Strided memory(const Stream& stream, size_t index) const {
    const int64_t offset = row_ * stream.row_stride + column_ * stream.column_stride;
    return {planes_[index] + offset * stream.item_bytes, stream.row_stride, stream.column_stride};
  }

  void copy_tile(int64_t rows, int64_t columns) const {
    const simd::Strided to = memory(loop_.stores[0], 0), from = memory(loop_.loads[0], 1);
    const int64_t bytes = loop_.stores[0].item_bytes;
    for (int64_t row = 0; row < rows; ++row) {
      std::memmove(static_cast<char*>(to.data) + row * to.row_stride * bytes,
                   static_cast<char*>(from.data) + row * from.row_stride * bytes, columns * bytes);
    }
  }

  void run_tile(int64_t rows, int64_t columns) {
    if (loop_.only_copies) return copy_tile(rows, columns);
    size_t index = 0;
    for (const Stream& store : loop_.stores) {
      if (store.transfer == nullptr)
        tiles_[store.tile].data = static_cast<float*>(memory(store, index).data);
      ++index;
    }
    for (const Stream& load : loop_.loads) {
      const simd::Strided from = memory(load, index++);
      if (load.transfer == nullptr) {
        tiles_[load.tile].data = static_cast<float*>(from.data);
      } else {
        load.transfer(from, tiles_[load.tile], rows, load.per_row ? 1 : columns);
      }
    }
    // By TiledLoop::Extent.
    const int64_t heights[] = {1, rows, 1, rows}, widths[] = {rows * columns, columns, rows, 1};
    for (const TiledLoop::Instruction& instruction : loop_.instructions) {
      const auto extent = static_cast<size_t>(instruction.extent);
      instruction.function(tiles_.data(), instruction.operands, heights[extent], widths[extent]);
    }
    for (const Stream& sum : loop_.sums) {
      const simd::Strided totals = memory(sum, index++);
      const simd::Tile both[] = {{scratch_.floats() + sum.partial + column_, 0}, tiles_[sum.tile]};
      if (sum.partial < 0) accumulate_(totals, both[1], rows, columns);
      if (sum.partial >= 0) add_(both, {0, {0, 1}}, rows, columns);
    }
    index = 0;
    for (const Stream& store : loop_.stores) {
      if (store.transfer != nullptr) {
        store.transfer(memory(store, index), tiles_[store.tile], rows, store.per_row ? 1 : columns);
      }
      ++index;
    }
  }

  const TiledLoop& loop_;
  Addresses bases_;
  simd::Transfer accumulate_ =
      loop_.wide ? simd::active().wide.accumulate : simd::active().accumulate;
  simd::TileFunction add_ =
      loop_.sums.empty() ? nullptr : simd::active().routine(simd::Routine::Add, 0);
  Buffer scratch_;
  c10::SmallVector<simd::Tile, 32> tiles_;
  c10::SmallVector<double, 32> numbers_;
  Addresses planes_;
  int64_t row_ = 0, column_ = 0, partial_rows_ = 0;
};

// The running totals of a loop's sums, for each thread that takes part.
class Totals {
 public:
  Totals(const TiledLoop& loop, Workspace& workspace) : loop_(loop), workspace_(workspace) {
    for (const Stream& sum : loop.sums) per_thread_ += count(sum);
    if (per_thread_ == 0) return;
    per_thread_ = divide_up(per_thread_, kCacheLine) * kCacheLine;
    used_.resize(at::get_num_threads() + at::get_thread_num());
    buffer_.emplace(per_thread_ * std::ssize(used_) * int64_t{sizeof(double)});
  }

  // Appends this thread's totals.
  Addresses after(Addresses bases) {
    if (!buffer_) return bases;
    const int thread = at::get_thread_num();
    double* own = of_thread(thread);
    if (!std::exchange(used_[thread], true)) std::fill_n(own, per_thread_, 0);
    for (const Stream& sum : loop_.sums)
      bases.push_back(reinterpret_cast<char*>(std::exchange(own, own + count(sum))));
    return bases;
  }

  void store() {
    double* first = nullptr;
    for (int64_t thread = 0; thread < std::ssize(used_); ++thread) {
      if (!used_[thread]) continue;
      double* own = of_thread(thread);
      if (first != nullptr) std::transform(own, own + per_thread_, first, first, std::plus());
      if (first == nullptr) first = own;
    }
    for (size_t i = 0; i < loop_.sums.size() && first != nullptr; ++i) {
      const Stream& sum = loop_.sums[i];
      void* to = workspace_.write(sum.value);
      const auto scaled = [&](double total) { return total * sum.factor; };
      const auto narrow = [&](double total) { return static_cast<float>(scaled(total)); };
      const c10::ScalarType dtype = workspace_.plan().graph.layout(sum.value).dtype;
      if (dtype == c10::kDouble) {
        std::transform(first, first + count(sum), static_cast<double*>(to), scaled);
      } else if (dtype == c10::kBFloat16) {
        std::transform(first, first + count(sum), static_cast<c10::BFloat16*>(to), narrow);
      } else if (dtype == c10::kHalf) {
        std::transform(first, first + count(sum), static_cast<c10::Half*>(to), narrow);
      } else {
        std::transform(first, first + count(sum), static_cast<float*>(to), narrow);
      }
      first += count(sum);
    }
  }

 private:
  static constexpr int64_t kCacheLine = kCacheLineFloats / 2;

  [[nodiscard]] int64_t count(const Stream& sum) const {
    return workspace_.plan().graph.layout(sum.value).numel();
  }
  double* of_thread(int64_t thread) {
    return reinterpret_cast<double*>(buffer_->bytes()) + thread * per_thread_;
  }

  const TiledLoop& loop_;
  Workspace& workspace_;
  int64_t per_thread_ = 0;
  c10::SmallVector<bool, 16> used_;
  std::optional<Buffer> buffer_;
};

}  // namespace

void with_tile_runner(const TiledLoop& loop, const Workspace& workspace,
                      c10::function_ref<void(RunTile)> use) {
  TileRunner runner(loop, workspace, {});
  use([&](c10::ArrayRef<char*> addresses, int64_t columns) { runner.run_at(addresses, columns); });
}

void TiledLoop::run(Workspace& workspace) const {
  Addresses bases;
  for (const Stream& store : stores)
    bases.push_back(static_cast<char*>(workspace.write(store.value)));
  for (const Stream& load : loads) {
    bases.push_back(static_cast<char*>(const_cast<void*>(workspace.read(load.value))));
  }
  const int64_t planes = c10::multiply_integers(outer);
  const int64_t count = planes * divide_up(rows, tile_rows) * divide_up(columns, tile_columns);
  const int64_t work = planes * rows * columns * (std::ssize(instructions) + 1);
  Totals totals(*this, workspace);
  share_out(count, work, [&](int64_t begin, int64_t end) {
    TileRunner(*this, workspace, totals.after(bases)).run(begin, end);
  });
  totals.store();
}

std::string TiledLoop::describe() const {
  std::string text;
  for (const Instruction& instruction : instructions)
    text += c10::str(info(instruction.routine).name, ' ');
  text += "->";
  for (const Stream& store : stores) text += c10::str(" %", store.value);
  for (const Stream& sum : sums) text += c10::str(" sum %", sum.value);
  return text;
}

}  // namespace firesteel::cpu
