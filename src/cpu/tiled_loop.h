#pragma once

#include "cpu/simd/routines.h"
#include "plan/target.h"

namespace firesteel::cpu {

// The kernel of a group. It runs tile by tile over outer x rows x columns.
struct TiledLoop final : Kernel {
  struct Stream {
    ValueId value = kNoValue;
    int64_t item_bytes = 0;
    c10::DimVector outer_strides;
    int64_t row_stride = 0, column_stride = 0;
    uint16_t tile = 0;
    simd::Transfer transfer = nullptr;  // Null where routines use the memory in place.
    bool per_row = false;
    double factor = 1;  // Of a sum.
    int64_t partial =
        -1;  // Of one down columns: where in the scratch its row of float32 totals is.
  };
  struct TileHome {
    enum class Kind : uint8_t { Memory, Scratch, Constant, Number };
    Kind kind = Kind::Memory;
    int32_t index = 0;  // Floats into the scratch, an entry of `constants`, or a number's value.
    int64_t row_stride = 0;
  };
  // How a routine sees a tile. The flat extents treat it as one long row.
  enum class Extent : uint8_t { Flat, Rows, FlatColumn, Column };
  struct Instruction {
    simd::TileFunction function;
    simd::TileOperands operands;
    Extent extent;
    simd::Routine routine;
  };

  void run(Workspace& workspace) const override;
  [[nodiscard]] std::string describe() const override;

  c10::DimVector outer;
  int64_t rows = 1, columns = 1;
  int64_t tile_rows = 1, tile_columns = 1;
  int64_t scratch_floats = 0;
  bool only_copies = false;  // Rows of bytes, from its one load to its one store.
  bool wide = false;         // Its tiles hold doubles.
  std::vector<Stream> loads, stores;
  std::vector<Stream> sums;  // Their strides are 0 where they add up.
  std::vector<TileHome> tiles;
  std::vector<double> constants;
  std::vector<Instruction> instructions;
};

TiledLoop tiled_loop_for(const Graph& graph, Group group);

// For a loop that is one tile of one row. It is run over so many columns, with the addresses of its
// stores and then of its loads.
using RunTile = c10::function_ref<void(c10::ArrayRef<char*> addresses, int64_t columns)>;
void with_tile_runner(const TiledLoop& loop, const Workspace& workspace,
                      c10::function_ref<void(RunTile)> use);

}  // namespace firesteel::cpu
