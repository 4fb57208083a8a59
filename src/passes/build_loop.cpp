#include "passes/build_loop.h"

#include <bit>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

namespace firesteel {
namespace {

using kernels::StepKind;
using Home = FusedLoop::TileHome;

// Small enough for several tiles in L1, large enough to hide the call of a step.
constexpr int64_t kTileFloats = 512;
constexpr int64_t kCacheLineFloats = 16;

template <typename Visit>
void for_each_term(FormStep& step, Visit visit) {
  for (int i = 0; i < kernels::info(step.kind).arity; ++i) visit(step.operands[i]);
}

// How often each step is read; a store counts too. A step that nobody reads has zero.
std::vector<int> count_readers(Group& group) {
  std::vector<int> readers(group.steps.size());
  for (const Group::Definition& definition : group.definitions) ++readers[definition.step];
  for (size_t index = group.steps.size(); index-- > 0;) {
    if (readers[index] == 0) continue;
    for_each_term(group.steps[index].form, [&](const Term& term) {
      if (term.kind == Term::Kind::Step) ++readers[term.index];
    });
  }
  return readers;
}

struct Pair {
  StepKind first, second;
  int side;  // Where the second step reads the first.
  StepKind both;
};

constexpr Pair kPairs[] = {{StepKind::Mul, StepKind::Add, 0, StepKind::MulAdd},
                           {StepKind::Mul, StepKind::Add, 1, StepKind::MulAdd},
                           {StepKind::Add, StepKind::Mul, 0, StepKind::AddMul},
                           {StepKind::Add, StepKind::Mul, 1, StepKind::AddMul},
                           {StepKind::Sub, StepKind::Mul, 0, StepKind::SubMul},
                           {StepKind::Sub, StepKind::Mul, 1, StepKind::SubMul},
                           {StepKind::Mul, StepKind::Mul, 0, StepKind::MulMul},
                           {StepKind::Mul, StepKind::Mul, 1, StepKind::MulMul},
                           {StepKind::Mul, StepKind::Sub, 1, StepKind::MulSubFrom}};

void combine_pairs(Group& group) {
  const std::vector<int> readers = count_readers(group);
  // A step must not move past one that overwrites its operands.
  const bool may_move = std::ranges::all_of(group.definitions, &Group::Definition::fresh);
  for (int32_t index = 0; index < std::ssize(group.steps); ++index) {
    Group::Step& second = group.steps[index];
    for (const Pair& pair : kPairs) {
      const Term term = second.form.operands[pair.side];
      if (second.form.kind != pair.second || term.kind != Term::Kind::Step ||
          readers[term.index] != 1)
        continue;
      const Group::Step& first = group.steps[term.index];
      if (first.form.kind != pair.first || first.per_row != second.per_row) continue;
      if (!may_move && term.index != index - 1) continue;
      const auto& inner = first.form.operands;
      second.form = {pair.both, {inner[0], inner[1], second.form.operands[1 - pair.side]}};
    }
  }
}

// Puts the sums last, and lets each read the tile of its operand where that is a whole one.
void sum_in_place(Group& group) {
  const std::span sums(
      std::stable_partition(group.definitions.begin(), group.definitions.end(),
                            [](const Group::Definition& each) { return !each.sum_factor; }),
      group.definitions.end());
  for (Group::Definition& sum : sums) {
    const Term source = group.steps[sum.step].form.operands[0];
    if (source.kind == Term::Kind::Step && !group.steps[source.index].per_row)
      sum.step = source.index;
  }
}

// Lets steps read the source of a copy, such as one that is there to give a gradient its strides.
void skip_copies(Group& group) {
  // A later step might have overwritten the source.
  if (!std::ranges::all_of(group.definitions, &Group::Definition::fresh)) return;
  for (Group::Step& step : group.steps) {
    if (step.per_row || kernels::info(step.form.kind).needs_rows) continue;
    for_each_term(step.form, [&](Term& term) {
      if (term.kind != Term::Kind::Step) return;
      const Group::Step& source = group.steps[term.index];
      if (source.form.kind == StepKind::Copy && !source.per_row) term = source.form.operands[0];
    });
  }
}

class LoopBuilder {
 public:
  LoopBuilder(const Graph& graph, Group group) : graph_(graph), group_(std::move(group)) {}

  FusedLoop build() {
    if (group_.definitions.empty()) return {};
    sum_in_place(group_);
    skip_copies(group_);
    combine_pairs(group_);
    readers_ = count_readers(group_);
    add_streams();
    shape_domain();
    step_tiles_.assign(group_.steps.size(), -1);
    for (FusedLoop::Stream& load : loop_.loads) give_tile(load, kernels_.gather);
    for (size_t i = 0; i < loop_.stores.size(); ++i) {
      give_tile(loop_.stores[i], kernels_.scatter);
      step_tiles_[group_.definitions[i].step] = loop_.stores[i].tile;
    }
    for (size_t index = 0; index < group_.steps.size(); ++index) {
      if (readers_[index] > 0) add_instruction(index);
    }
    for (size_t i = 0; i < loop_.sums.size(); ++i)
      loop_.sums[i].tile = step_tiles_[group_.definitions[loop_.stores.size() + i].step];
    return std::move(loop_);
  }

 private:
  // Until the domain is shaped, `outer_strides` covers all of its dimensions.
  void add_streams() {
    const auto stream = [&](ValueId value, const Layout& layout) {
      return FusedLoop::Stream{value, layout.item_bytes(),
                               broadcast_strides(layout, group_.domain)};
    };
    for (const Group::Definition& definition : group_.definitions) {
      Layout layout = graph_.layout(definition.value);
      if (definition.sum_factor) {
        loop_.sums.push_back(
            stream(definition.value, Layout::contiguous(definition.reshaped, c10::kDouble)));
        loop_.sums.back().factor = *definition.sum_factor;
        continue;
      }
      if (!definition.reshaped.empty()) {
        layout.sizes = definition.reshaped;
        layout.strides.push_back(1);
      }
      loop_.stores.push_back(stream(definition.value, layout));
      loop_.stores.back().per_row = group_.steps[definition.step].per_row;
    }
    std::unordered_set<ValueId> read;
    for (size_t index = 0; index < group_.steps.size(); ++index) {
      for_each_term(group_.steps[index].form, [&](const Term& term) {
        if (readers_[index] > 0 && term.kind == Term::Kind::Value) read.insert(term.index);
      });
    }
    for (const ValueId value : group_.loads) {
      if (read.contains(value)) loop_.loads.push_back(stream(value, graph_.layout(value)));
    }
  }

  void shape_domain() {
    std::vector<FusedLoop::Stream*> streams;
    for (auto* list : {&loop_.stores, &loop_.loads, &loop_.sums}) {
      for (FusedLoop::Stream& stream : *list) streams.push_back(&stream);
    }
    // The first stream that moves along the most dimensions decides their order.
    const c10::DimVector lead = (*std::ranges::min_element(streams, {}, [](const auto* stream) {
                                  return std::ranges::count(stream->outer_strides, 0);
                                }))->outer_strides;
    c10::DimVector order(group_.domain.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(
        order.begin(), order.end() - (group_.needs_rows ? 1 : 0),
        [&](int64_t a, int64_t b) { return lead[b] != 0 && (lead[a] == 0 || lead[a] > lead[b]); });

    // Pairs of a size and the dimension that gives its strides, innermost first.
    std::vector<std::pair<int64_t, int64_t>> merged;
    for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
      if (group_.domain[*dim] == 1) continue;
      const auto continues = [&](const FusedLoop::Stream* stream) {
        const auto [size, inner] = merged.back();
        return stream->outer_strides[*dim] == stream->outer_strides[inner] * size;
      };
      if (merged.size() > (group_.needs_rows ? 1 : 0) && std::ranges::all_of(streams, continues)) {
        merged.back().first *= group_.domain[*dim];
      } else {
        merged.emplace_back(group_.domain[*dim], *dim);
      }
    }
    while (merged.size() < 2) merged.emplace_back(1, -1);

    loop_.columns = merged[0].first;
    loop_.rows = merged[1].first;
    for (size_t i = merged.size(); i-- > 2;) loop_.outer.push_back(merged[i].first);
    for (FusedLoop::Stream* stream : streams) {
      const c10::DimVector all = std::exchange(stream->outer_strides, {});
      const auto stride = [&](size_t i) {
        return merged[i].second < 0 ? 0 : all[merged[i].second];
      };
      stream->column_stride = stride(0);
      stream->row_stride = stride(1);
      for (size_t i = merged.size(); i-- > 2;) stream->outer_strides.push_back(stride(i));
    }
    for (FusedLoop::Stream& load : loop_.loads) load.per_row = load.column_stride == 0;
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

  void give_tile(FusedLoop::Stream& stream, kernels::TransferKernel (*transfer)(kernels::Element)) {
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
    if (term.kind == Term::Kind::Step) return static_cast<uint16_t>(step_tiles_[term.index]);
    if (term.kind == Term::Kind::Value) {
      if (graph_.values[term.index].is_number)
        return add_tile({Home::Kind::Number, term.index, 0}, true);
      return std::ranges::find(loop_.loads, term.index, &FusedLoop::Stream::value)->tile;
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
  [[nodiscard]] bool is_flat(uint16_t tile, bool per_row_step) const {
    const int64_t stride = loop_.tiles[tile].row_stride;
    if (per_row_[tile]) return stride == 0 || (per_row_step && stride == 1);
    return stride == loop_.columns && (loop_.tile_columns == loop_.columns || loop_.tile_rows == 1);
  }

  void add_instruction(size_t index) {
    Group::Step& step = group_.steps[index];
    const kernels::StepInfo& info = kernels::info(step.form.kind);
    kernels::StepOperands operands{};
    for (int i = 0; i < info.arity; ++i) operands.in[i] = tile_of(step.form.operands[i]);
    // A stored step has one reader more than is ever counted down, so its tile is never reused.
    for_each_term(step.form, [&](const Term& term) {
      if (term.kind != Term::Kind::Step || --readers_[term.index] > 0) return;
      spare_[group_.steps[term.index].per_row ? 1 : 0].push_back(step_tiles_[term.index]);
    });
    if (step_tiles_[index] < 0) step_tiles_[index] = scratch_tile(step.per_row);
    operands.out = static_cast<uint16_t>(step_tiles_[index]);

    bool flat = !info.needs_rows && is_flat(operands.out, step.per_row);
    for (int i = 0; i < info.arity; ++i) flat = flat && is_flat(operands.in[i], step.per_row);
    const bool along_column = step.per_row && !info.needs_rows;
    unsigned splats = 0;
    for (int i = 0; i < info.arity; ++i) {
      const uint16_t tile = operands.in[i];
      const bool read_as_vector = along_column && flat && loop_.tiles[tile].row_stride == 1;
      if (per_row_[tile] && !read_as_vector) splats |= 1U << i;
    }
    using enum FusedLoop::Extent;
    const FusedLoop::Extent extent =
        along_column ? (flat ? FlatColumn : Column) : (flat ? Flat : Rows);
    loop_.instructions.push_back(
        {kernels_.step(step.form.kind, splats), operands, extent, step.form.kind});
  }

  const Graph& graph_;
  Group group_;
  const kernels::LoopKernels& kernels_ = group_.wide ? kernels::active().wide : kernels::active();
  FusedLoop loop_ = {.wide = group_.wide};
  std::vector<int> readers_;
  std::vector<int32_t> step_tiles_;
  std::vector<bool> per_row_;  // By tile.
  std::vector<uint16_t> spare_[2];
  std::unordered_map<uint64_t, uint16_t> constant_tiles_;
};

}  // namespace

FusedLoop build_loop(const Graph& graph, Group group) {
  return LoopBuilder(graph, std::move(group)).build();
}

}  // namespace firesteel
