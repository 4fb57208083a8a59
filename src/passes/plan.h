// A graph made ready to run: what happens in which order, and where each value lives.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "kernels/kernels.h"
#include "ops/effects.h"
#include "ops/forms.h"

namespace firesteel {

// An address: an offset into a tensor's data or, without a slot, into the arena.
struct Place {
  int32_t slot = -1;
  int64_t byte_offset = 0;
};

// A group of fused nodes. It runs tile by tile over outer x rows x columns.
struct FusedLoop {
  struct Stream {
    ValueId value = kNoValue;
    int64_t item_bytes = 0;
    c10::DimVector outer_strides;
    int64_t row_stride = 0, column_stride = 0;
    uint16_t tile = 0;
    kernels::TransferKernel transfer = nullptr;  // Null where steps use the memory in place.
    bool per_row = false;
    double factor = 1;  // Of a sum.
  };
  struct TileHome {
    enum class Kind : uint8_t { Memory, Scratch, Constant, Number };
    Kind kind = Kind::Memory;
    int32_t index = 0;  // Floats into the scratch, an entry of `constants`, or a number's value.
    int64_t row_stride = 0;
  };
  // How a step sees a tile. The flat extents treat it as one long row.
  enum class Extent : uint8_t { Flat, Rows, FlatColumn, Column };
  struct Instruction {
    kernels::StepKernel kernel;
    kernels::StepOperands operands;
    Extent extent;
    kernels::StepKind kind;
  };

  c10::DimVector outer;
  int64_t rows = 1, columns = 1;
  int64_t tile_rows = 1, tile_columns = 1;
  int64_t scratch_floats = 0;
  bool wide = false;
  std::vector<Stream> loads, stores;
  std::vector<Stream> sums;  // Their strides are 0 where they add up.
  std::vector<TileHome> tiles;
  std::vector<double> constants;
  std::vector<Instruction> instructions;
};

struct DispatchedNode {
  int32_t node;
};

struct PlanStep {
  std::variant<DispatchedNode, FusedLoop, ProductForm, AttentionForm, ConvolutionForm> work;
  c10::SmallVector<ValueId, 2> allocate;  // Before the work.
  c10::SmallVector<ValueId, 2> modified;  // Tensors whose version the work has to raise.
  c10::SmallVector<int32_t, 2> release;   // Slots, after the work.
};

// What reports tell of a plan, and running it does not need.
struct PlanNotes {
  struct Op {
    const std::string* name;
    ValueId result;  // Its first, if any.
    int32_t step;
  };
  std::vector<Op> ops;  // By step.
  std::vector<std::pair<const char*, float>> pass_seconds;
  std::optional<Graph> reference;  // The graph before the passes, if runs are being checked.

  std::atomic<uint64_t> runs = 0;
  std::mutex mutex;
  std::vector<float> step_seconds;  // The least of the runs that were timed.
};

struct Plan {
  Graph graph;
  std::vector<PlanStep> steps;
  // By value. The inputs have the first slots; a value that is never a tensor object has none.
  std::vector<int32_t> slots;
  std::vector<Place> places;
  struct NumberInput {
    size_t position;    // Among the inputs.
    NumberRange range;  // For any other value an op might raise, and the plan must not run.
  };
  std::vector<NumberInput> number_inputs;
  int32_t slot_count = 0;
  int64_t arena_bytes = 0;
  int64_t cost = 0;  // Roughly, the elements touched; dispatching counts as some.
  uint32_t fused_ops = 0, dispatched_ops = 0;  // Without views.
  bool dispatches = false;
  std::unique_ptr<PlanNotes> notes = std::make_unique<PlanNotes>();
};

enum class Direction : uint8_t { Forward, Backward };

// Runs all passes, in order.
Plan make_plan(Graph graph, Direction direction = Direction::Forward);

// Keeps of the graph only the nodes that get dispatched, where many plans are kept for one graph.
void drop_fused_nodes(Plan& plan);

// The values that a step other than a dispatched one reads or writes.
c10::SmallVector<ValueId, 8> values_of_kernel(const PlanStep& step);

inline std::span<const PlanNotes::Op> ops_of_step(const Plan& plan, size_t step) {
  const std::vector<PlanNotes::Op>& ops = plan.notes->ops;
  const auto index = static_cast<int32_t>(step);
  return {std::ranges::lower_bound(ops, index, {}, &PlanNotes::Op::step),
          std::ranges::upper_bound(ops, index, {}, &PlanNotes::Op::step)};
}

// Such as "loop", "product" or "dispatch".
const char* kind_of(const Plan& plan, const PlanStep& step);
// The kind and the ATen ops of a step.
std::string label_of(const Plan& plan, size_t step);

std::string to_string(const Plan& plan);

}  // namespace firesteel
