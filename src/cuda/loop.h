// A group as a kernel sees it: merged dimensions, and what each thread computes. Whole-row
// primitives are spelled out as reductions.
#pragma once

#include "plan/group.h"

namespace firesteel::cuda {

// Null for a dtype that no kernel reads.
const char* type_name(c10::ScalarType dtype);

struct Loop {
  struct Access {
    ValueId value;
    c10::ScalarType dtype;
    c10::DimVector strides;
    int64_t offset;  // In its storage, as far as that is known before a run.
    int64_t span;
    int64_t step = 0, bound = 0;  // Of a table, along the dimension that an index picks from.
  };
  struct Instruction {
    enum class Kind : uint8_t { Constant, Number, Load, Take, Call, Sum, Max };
    Kind kind;
    c10::ScalarType dtype;
    c10::SmallVector<int32_t, 3> operands;
    Primitive primitive = Primitive::Copy;  // Of a call.
    int32_t source = 0;                     // An entry of `inputs`, or a number's value.
    double constant = 0;
    bool is_uniform = true;  // It is the same all along the innermost dimension.
    int stage = 0;           // The reductions that come before it, one after another.

    [[nodiscard]] bool reduces() const { return kind == Kind::Sum || kind == Kind::Max; }
  };
  struct Output : Access {
    int32_t instruction = 0;
    std::optional<double> sum_factor;  // Its strides are then 0 where it adds up.
  };

  Loop(const Graph& graph, const Group& group);

  c10::ScalarType precision;
  bool needs_rows;
  // Threads reduce along the innermost dimension. Otherwise each has its own place in the first
  // `column_dims`, and walks through the others if there are sums.
  bool has_teams = false;
  size_t column_dims = 1;
  c10::DimVector sizes;  // Innermost first, as are the strides.
  std::vector<Access> inputs;
  std::vector<Instruction> instructions;
  std::vector<Output> outputs;
};

}  // namespace firesteel::cuda
