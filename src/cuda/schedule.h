// How a loop's work is divided among threads.
//
// Without teams, a thread has one pack of adjacent elements. If there are sums it walks down the
// dimensions that they add up, as does each block in the grid's y. With teams, the threads of one
// threadIdx.y share a row. One that fits their registers is read once, and a longer one is read
// again after each reduction.
//
// Nothing is atomic, so every run gives the same bits. A sum that several blocks have parts of is
// left as shares, for a second launch to add up.
#pragma once

#include "cuda/driver.h"
#include "cuda/loop.h"

namespace firesteel::cuda {

struct Schedule {
  struct Sum {
    enum class Kind : uint8_t {
      Down,   // Each thread adds up its own columns.
      Along,  // Each team adds up its row.
      Terms,  // Neither suits it, so each term is a share.
    };
    struct Dimension {
      int64_t size, stride, result_stride;  // The last is 0 where shares are added.
    };
    Kind kind = Kind::Terms;
    // Where the kernel puts it: in its result or, if there are `shares`, among those.
    c10::DimVector strides;
    int64_t block_stride = 0;
    std::vector<Dimension> shares;
    int64_t byte_offset = 0;
  };

  // Packs are as wide as pays, and need aligned addresses; or else they are single elements.
  Schedule(const Loop& loop, bool may_pack);

  // The alignment in bytes that the kernel counts on.
  [[nodiscard]] int64_t alignment_of(const Loop::Access& access) const;

  int64_t width = 1;
  int64_t packs = 1, rows = 1;  // Within the dimensions for columns, and in the others.
  bool rereads_rows = false;
  bool has_wide_offsets = false;
  Extent grid, block;
  std::vector<Sum> sums;  // By output.
  int64_t bytes_of_shares = 0;
};

}  // namespace firesteel::cuda
