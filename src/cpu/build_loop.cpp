// A loop is interpreted, which is why no compiler has to be installed and nobody waits for one. The
// price of an interpreter is a call for each instruction, so the unit of work is a tile of some 500
// floats, and not an element: one call to a precompiled SIMD routine covers it, and the few tiles
// that are alive stay in L1. Memory is crossed once, as in a compiled loop.
//
// Building one takes three decisions. The domain's dimensions are ordered and merged, so that the
// innermost is as long as the strides allow. Each tensor gets a tile: its own memory where a
// routine can use that as it lies, and else scratch that a transfer fills or empties, which is also
// where dtypes are converted. Then each routine call gets the tile of a result whose readers are
// done.
//
// What must stay true:
// - A routine may write the tile that it reads, because it works position by position.
// - The tile of a stored value is never reused. It may be the tensor's own memory.
// - A group that needs rows gets whole rows in each tile, and its last dimension stays last.
// - Nothing here knows an address or a number's value, so one loop serves every run, on any thread.
#include <bit>
#include <unordered_map>

#include "cpu/kernels.h"
#include "cpu/select_routines.h"
#include "cpu/tiled_loop.h"
#include "cpu/tuning.h"
#include "plan/dimensions.h"

namespace firesteel::cpu {
namespace {

using Home = TiledLoop::TileHome;

class Tiler {
 public:
  Tiler(const Graph& graph, Group group) : graph_(graph), group_(std::move(group)) {
    loop_.wide = group_.precision == c10::kDouble;
  }

  TiledLoop build() && {
    add_streams();
    shape_domain();
    for (TiledLoop::Stream& load : loop_.loads) give_tile(load, routines_.gather);
    for (size_t i = 0; i < loop_.stores.size(); ++i) {
      give_tile(loop_.stores[i], routines_.scatter);
      result_tiles_[group_.definitions[i].entry] = loop_.stores[i].tile;
    }
    for (size_t i = 0; i < loop_.sums.size(); ++i) sum_load_in_place(entry_of_sum(i));
    for (size_t index = 0; index < calls_.size(); ++index) {
      if (calls_[index].readers > 0) add_instruction(index);
    }
    for (size_t i = 0; i < loop_.sums.size(); ++i) {
      TiledLoop::Stream& sum = loop_.sums[i];
      sum.tile = result_tiles_[entry_of_sum(i)];
      if (loop_.wide || sum.row_stride != 0 || sum.column_stride != 1 ||
          loop_.tile_rows >= kRowsInPartialSum / 4 || loop_.rows <= 2 * loop_.tile_rows)
        continue;
      sum.partial = loop_.scratch_floats;
      loop_.scratch_floats += divide_up(loop_.columns, kCacheLineFloats) * kCacheLineFloats;
    }
    loop_.only_copies = only_copies();
    if (loop_.only_copies && loop_.tile_rows == 1)
      loop_.tile_columns = std::min(loop_.columns, kWorkPerThread);
    return std::move(loop_);
  }

 private:
  [[nodiscard]] int32_t entry_of_sum(size_t index) const {
    return group_.definitions[loop_.stores.size() + index].entry;
  }

  // Sums are taken last, so nothing may have overwritten the load by then.
  void sum_load_in_place(int32_t entry) {
    RoutineCall& call = calls_[entry];
    const Term& source = call.terms[0];
    if (call.routine != simd::Routine::Copy || call.readers != 1 ||
        source.kind != Term::Kind::Value || graph_.values[source.index].is_number ||
        per_row_[tile_of(source)] ||
        !std::ranges::all_of(group_.definitions, &Group::Definition::fresh))
      return;
    result_tiles_[entry] = tile_of(source);
    call.readers = 0;
  }

  [[nodiscard]] bool only_copies() const {
    if (loop_.instructions.size() != 1 || loop_.instructions[0].routine != simd::Routine::Copy ||
        loop_.loads.size() != 1 || loop_.stores.size() != 1 || !loop_.sums.empty())
      return false;
    const TiledLoop::Stream &from = loop_.loads[0], &to = loop_.stores[0];
    const c10::ScalarType dtype = graph_.layout(to.value).dtype;
    return from.column_stride == 1 && to.column_stride == 1 &&
           graph_.layout(from.value).dtype == dtype && dtype != c10::kBool &&
           loop_.instructions[0].operands.in[0] == from.tile;
  }

  // Until the domain is shaped, `outer_strides` covers all of its dimensions.
  void add_streams() {
    const auto stream = [&](ValueId value, const Layout& layout) {
      return TiledLoop::Stream{value, layout.item_bytes(), layout.broadcast_strides(group_.domain)};
    };
    for (const Group::Definition& definition : group_.definitions) {
      Layout layout = graph_.layout(definition.value);
      if (definition.sum_factor) {
        loop_.sums.push_back(
            stream(definition.value,
                   Layout::contiguous(definition.reshaped, c10::kDouble, layout.device)));
        loop_.sums.back().factor = *definition.sum_factor;
        continue;
      }
      if (!definition.reshaped.empty()) {
        layout.sizes = definition.reshaped;
        layout.strides.push_back(1);
      }
      loop_.stores.push_back(stream(definition.value, layout));
      loop_.stores.back().per_row = calls_[definition.entry].per_row;
    }
    for (const ValueId value : group_.loads)
      loop_.loads.push_back(stream(value, graph_.layout(value)));
  }

  void shape_domain() {
    std::vector<TiledLoop::Stream*> streams;
    for (auto* list : {&loop_.stores, &loop_.loads, &loop_.sums}) {
      for (TiledLoop::Stream& stream : *list) streams.push_back(&stream);
    }
    std::vector<c10::DimVector*> strides;
    strides.reserve(streams.size());
    for (TiledLoop::Stream* stream : streams) strides.push_back(&stream->outer_strides);
    const c10::DimVector sizes = merge_dimensions(group_.domain, strides, group_.needs_rows, 2);
    loop_.columns = sizes[0];
    loop_.rows = sizes[1];
    loop_.outer.assign(sizes.rbegin(), sizes.rend() - 2);
    for (TiledLoop::Stream* stream : streams) {
      const c10::DimVector all = stream->outer_strides;
      stream->column_stride = all[0];
      stream->row_stride = all[1];
      stream->outer_strides.assign(all.rbegin(), all.rend() - 2);
    }
    for (TiledLoop::Stream& load : loop_.loads) load.per_row = load.column_stride == 0;
    const bool whole_rows = group_.needs_rows || loop_.columns < 2 * kTileFloats;
    loop_.tile_columns = whole_rows ? loop_.columns : kTileFloats;
    loop_.tile_rows = std::clamp<int64_t>(kTileFloats / loop_.tile_columns, 1, loop_.rows);
    const auto is_transposed = [](const auto* stream) {
      return stream->row_stride == 1 && stream->column_stride > 1;
    };
    if (!group_.needs_rows && std::ranges::any_of(streams, is_transposed)) {
      // So that whole lines of the cache are read and written in both directions.
      loop_.tile_columns = std::min(loop_.columns, 4 * kCacheLineFloats);
      loop_.tile_rows = std::min(loop_.rows, kCacheLineFloats);
    }
  }

  uint16_t add_tile(Home home, bool per_row) {
    loop_.tiles.push_back(home);
    per_row_.push_back(per_row);
    return static_cast<uint16_t>(loop_.tiles.size() - 1);
  }

  uint16_t scratch_tile(bool per_row) {
    if (std::vector<uint16_t>& spare = spare_[per_row ? 1 : 0]; !spare.empty()) {
      const uint16_t tile = spare.back();
      spare.pop_back();
      return tile;
    }
    const int64_t width = per_row ? 1 : loop_.tile_columns;
    const auto offset = static_cast<int32_t>(loop_.scratch_floats);
    loop_.scratch_floats +=
        (loop_.tile_rows * width * (loop_.wide ? 2 : 1) + kCacheLineFloats - 1) / kCacheLineFloats *
        kCacheLineFloats;
    return add_tile({Home::Kind::Scratch, offset, width}, per_row);
  }

  void give_tile(TiledLoop::Stream& stream, simd::Transfer (*transfer)(simd::Element)) {
    const c10::ScalarType dtype = graph_.layout(stream.value).dtype;
    if (dtype == (loop_.wide ? c10::kDouble : c10::kFloat) &&
        (stream.per_row || stream.column_stride == 1 || loop_.columns == 1)) {
      stream.tile = add_tile({Home::Kind::Memory, 0, stream.row_stride}, stream.per_row);
    } else {
      stream.tile = scratch_tile(stream.per_row);
      stream.transfer = transfer(element_of(dtype).value());
      TORCH_INTERNAL_ASSERT(stream.transfer != nullptr, "a loop cannot move ", dtype);
    }
  }

  uint16_t tile_of(const Term& term) {
    if (term.kind == Term::Kind::Local) return static_cast<uint16_t>(result_tiles_[term.index]);
    if (term.kind == Term::Kind::Value) {
      if (graph_.values[term.index].is_number)
        return add_tile({Home::Kind::Number, term.index, 0}, true);
      return std::ranges::find(loop_.loads, term.index, &TiledLoop::Stream::value)->tile;
    }
    const auto [entry, is_new] =
        constant_tiles_.try_emplace(std::bit_cast<uint64_t>(term.constant));
    if (is_new) {
      entry->second =
          add_tile({Home::Kind::Constant, static_cast<int32_t>(loop_.constants.size()), 0}, true);
      loop_.constants.push_back(term.constant);
    }
    return entry->second;
  }

  // Whether the tile's rows follow one another, or it is one number throughout.
  [[nodiscard]] bool is_flat(uint16_t tile, bool per_row_routine) const {
    const int64_t stride = loop_.tiles[tile].row_stride;
    if (per_row_[tile]) return stride == 0 || (per_row_routine && stride == 1);
    return stride == loop_.columns && (loop_.tile_columns == loop_.columns || loop_.tile_rows == 1);
  }

  void add_instruction(size_t index) {
    RoutineCall& call = calls_[index];
    const PrimitiveInfo& info = simd::info(call.routine);
    simd::TileOperands operands{};
    for (int i = 0; i < info.arity; ++i) operands.in[i] = tile_of(call.terms[i]);
    // A stored result has one reader more than is ever counted down, so its tile is never reused.
    for (const Term& term : call.operands()) {
      if (term.kind == Term::Kind::Local && --calls_[term.index].readers == 0)
        spare_[calls_[term.index].per_row ? 1 : 0].push_back(result_tiles_[term.index]);
    }
    if (result_tiles_[index] < 0) result_tiles_[index] = scratch_tile(call.per_row);
    operands.out = static_cast<uint16_t>(result_tiles_[index]);

    bool flat = !info.needs_rows() && is_flat(operands.out, call.per_row);
    for (int i = 0; i < info.arity; ++i) flat = flat && is_flat(operands.in[i], call.per_row);
    const bool along_column = call.per_row && !info.needs_rows();
    unsigned splats = 0;
    for (int i = 0; i < info.arity; ++i) {
      const uint16_t tile = operands.in[i];
      const bool read_as_vector = along_column && flat && loop_.tiles[tile].row_stride == 1;
      if (per_row_[tile] && !read_as_vector) splats |= 1U << i;
    }
    using enum TiledLoop::Extent;
    const TiledLoop::Extent extent =
        along_column ? (flat ? FlatColumn : Column) : (flat ? Flat : Rows);
    loop_.instructions.push_back(
        {routines_.routine(call.routine, splats), operands, extent, call.routine});
  }

  const Graph& graph_;
  Group group_;
  std::vector<RoutineCall> calls_ = select_routines(group_);
  const simd::LoopRoutines& routines_ =
      group_.precision == c10::kDouble ? simd::active().wide : simd::active();
  TiledLoop loop_;
  std::vector<int32_t> result_tiles_ = std::vector<int32_t>(calls_.size(), -1);  // By call.
  std::vector<bool> per_row_;                                                    // By tile.
  std::vector<uint16_t> spare_[2];
  std::unordered_map<uint64_t, uint16_t> constant_tiles_;
};

}  // namespace

TiledLoop tiled_loop_for(const Graph& graph, Group group) {
  return Tiler(graph, std::move(group)).build();
}

std::unique_ptr<const Kernel> kernel_for(const Graph& graph, Group group) {
  return std::make_unique<TiledLoop>(tiled_loop_for(graph, std::move(group)));
}

}  // namespace firesteel::cpu
