#include "cuda/schedule.h"

#include <c10/util/accumulate.h>

#include <bit>

#include "cuda/tuning.h"
#include "plan/dimensions.h"

namespace firesteel::cuda {
namespace {

using Sum = Schedule::Sum;

int64_t power_above(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }
int64_t bytes_of(c10::ScalarType dtype) { return static_cast<int64_t>(c10::elementSize(dtype)); }
int64_t pack_alignment(const Loop::Access& access, int64_t width) {
  return std::min(kPackBytes, width * bytes_of(access.dtype));
}

// Calls `visit` for each tensor that moves in packs.
void for_each_packed(const Loop& loop, c10::function_ref<void(const Loop::Access&)> visit) {
  for (const Loop::Access& input : loop.inputs) {
    if (input.strides[0] == 1) visit(input);
  }
  for (const Loop::Output& output : loop.outputs) {
    if (output.strides[0] == 1 && !output.sum_factor) visit(output);
  }
}

// For each element of a pack.
int64_t most_registers(const Loop& loop) {
  const size_t count = loop.instructions.size();
  std::vector<size_t> last_use(count);
  for (size_t i = 0; i < count; ++i) {
    last_use[i] = i;
    for (const int32_t operand : loop.instructions[i].operands) last_use[operand] = i;
  }
  std::vector<int64_t> change(count + 1);
  for (size_t i = 0; i < count; ++i) {
    const Loop::Instruction& each = loop.instructions[i];
    if (each.is_uniform) continue;
    const int64_t registers = divide_up(bytes_of(each.dtype), 4);
    change[each.kind == Loop::Instruction::Kind::Load ? 0 : i] += registers;
    change[last_use[i] + 1] -= registers;
  }
  int64_t live = 0, most = 0;
  for (const int64_t step : change) most = std::max(most, live += step);
  for (const Loop::Output& output : loop.outputs)
    most += output.sum_factor ? bytes_of(loop.precision) / 4 : 0;
  return most;
}

int64_t widest_pack(const Loop& loop) {
  int64_t width = 1;
  for_each_packed(loop, [&](const Loop::Access& access) {
    width = std::max(width,
                     kPackBytes / (c10::isFloatingType(access.dtype) ? bytes_of(access.dtype) : 4));
  });
  // Two loads for each thread are better than reading the row again.
  if (loop.needs_rows && loop.sizes[0] > width * kLargestTeam && width > 1) width *= 2;
  width = std::min(width, loop.precision == c10::kDouble ? kWidestPack / 4 : kWidestPack);
  const int64_t registers = most_registers(loop);
  for (; width > 1; width /= 2) {
    bool fits = loop.sizes[0] % width == 0 && width * registers <= kRegistersForValues &&
                width * std::ssize(loop.instructions) <= kMostUnrolled;
    for_each_packed(loop, [&](const Loop::Access& access) {
      const auto is_aligned = [&](int64_t elements) {
        return elements * bytes_of(access.dtype) % pack_alignment(access, width) == 0;
      };
      fits &= is_aligned(access.offset) && is_aligned(access.step) &&
              std::all_of(access.strides.begin() + 1, access.strides.end(), is_aligned);
    });
    if (fits) break;
  }
  return width;
}

Sum::Kind kind_of(const Loop& loop, const Schedule& schedule, const Loop::Output& sum) {
  if (loop.has_teams && sum.strides[0] == 0) return Sum::Kind::Along;
  bool keeps_columns = !schedule.rereads_rows;
  for (size_t dim = 0; dim < loop.sizes.size(); ++dim)
    keeps_columns &= (sum.strides[dim] != 0) == (dim < loop.column_dims);
  return keeps_columns ? Sum::Kind::Down : Sum::Kind::Terms;
}

// Among how many blocks, of at most `most`, to divide the terms that a thread would have.
unsigned blocks_for(int64_t terms, int64_t most) {
  if (terms <= kMostTermsInOneLaunch) return 1;
  return static_cast<unsigned>(
      std::clamp<int64_t>(terms / kTermsForThread, 1, std::max<int64_t>(most, 1)));
}

void arrange_columns(const Loop& loop, Schedule& s) {
  s.block.x = kBlockThreads;
  if (loop.column_dims < loop.sizes.size()) {
    s.block.x = static_cast<unsigned>(
        std::max(std::min(kWarp, power_above(s.packs)), kBlockThreads / power_above(s.rows)));
    s.block.y = kBlockThreads / s.block.x;
  }
  s.grid.x = static_cast<unsigned>(divide_up(s.packs, s.block.x));
  s.grid.y = blocks_for(divide_up(s.rows, s.block.y), kBlocksForSums / s.grid.x);
}

void arrange_teams(const Loop& loop, Schedule& s) {
  s.block.x = static_cast<unsigned>(
      s.packs <= kWarp ? power_above(s.packs)
                       : std::min(kLargestTeam, divide_up(s.packs, kWarp) * kWarp));
  s.block.y = s.block.x <= kWarp ? kSmallTeamsBlock / s.block.x : 1;
  const int64_t blocks = divide_up(s.rows, s.block.y);
  s.grid.x = static_cast<unsigned>(std::min<int64_t>(blocks, INT32_MAX));
  // Shares of a sum down the rows take memory, so a team has several rows. Those come one after
  // another, each with its barriers.
  if (std::ranges::find(s.sums, Sum::Kind::Down, &Sum::kind) != s.sums.end())
    s.grid.x =
        static_cast<unsigned>(std::min(divide_up(blocks, kTermsForThread / 2), 2 * kBlocksForSums));
  if (!loop.needs_rows)
    s.grid.y = blocks_for(divide_up(s.packs, s.block.x), kBlocksForSums / s.grid.x);
}

void place(const Loop& loop, const Loop::Output& output, Schedule& schedule, Sum& sum) {
  const bool is_down = sum.kind == Sum::Kind::Down, is_along = sum.kind == Sum::Kind::Along;
  int64_t count = 1;
  for (size_t dim = 0; dim < loop.sizes.size(); ++dim) {
    const bool is_done = is_down ? dim >= loop.column_dims : is_along && dim == 0;
    const bool moves = !is_done && loop.sizes[dim] > 1;
    sum.strides.push_back(moves ? count : 0);
    if (!moves) continue;
    sum.shares.push_back({loop.sizes[dim], count, output.strides[dim]});
    count *= loop.sizes[dim];
  }
  const int64_t blocks = is_down && loop.has_teams ? schedule.grid.x
                         : is_down || is_along     ? schedule.grid.y
                                                   : 1;
  sum.block_stride = count;
  if (blocks > 1) sum.shares.push_back({blocks, count, 0});
  if (std::ranges::find(sum.shares, 0, &Sum::Dimension::result_stride) == sum.shares.end()) {
    sum.shares.clear();
    sum.strides = output.strides;
    return;
  }
  sum.byte_offset = schedule.bytes_of_shares;
  schedule.bytes_of_shares += count * blocks * bytes_of(loop.precision);
}

}  // namespace

Schedule::Schedule(const Loop& loop, bool may_pack) : width(may_pack ? widest_pack(loop) : 1) {
  for (size_t dim = 0; dim < loop.sizes.size(); ++dim)
    (dim < loop.column_dims ? packs : rows) *= loop.sizes[dim];
  packs /= width;
  rereads_rows = loop.has_teams && packs > kLargestTeam;
  for (const Loop::Output& output : loop.outputs)
    sums.push_back({output.sum_factor ? kind_of(loop, *this, output) : Sum::Kind::Terms});
  loop.has_teams ? arrange_teams(loop, *this) : arrange_columns(loop, *this);

  int64_t largest = c10::multiply_integers(loop.sizes);
  for (size_t i = 0; i < sums.size(); ++i) {
    if (loop.outputs[i].sum_factor) place(loop, loop.outputs[i], *this, sums[i]);
    largest = std::max(largest, loop.outputs[i].span);
  }
  for (const Loop::Access& input : loop.inputs) largest = std::max(largest, input.span);
  has_wide_offsets = largest > INT32_MAX;
}

int64_t Schedule::alignment_of(const Loop::Access& access) const {
  return pack_alignment(access, access.strides[0] == 1 ? width : 1);
}

}  // namespace firesteel::cuda
