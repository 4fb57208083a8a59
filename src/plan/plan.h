// A graph made ready to run: what happens in which order, and where each value lives.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "ops/effects.h"
#include "plan/target.h"

namespace firesteel {

// An address: an offset into the data of the tensor in a slot, or into an arena.
struct Place {
  int32_t slot = -1;
  int32_t arena = 0;  // Where there is no slot.
  int64_t byte_offset = 0;
};

// The memory, on one device, of the values that only kernels touch.
struct Arena {
  c10::Device device;
  int64_t bytes = 0;
};

struct DispatchedNode {
  int32_t node;
};

struct KernelLaunch {
  const char* kind;
  std::unique_ptr<const Kernel> kernel;
  Values values;  // All that it reads or writes.
};

struct PlanStep {
  std::variant<DispatchedNode, KernelLaunch> work;
  c10::SmallVector<ValueId, 2> allocate;  // Before the work.
  c10::SmallVector<ValueId, 2> modified;  // Tensors whose version the work has to raise.
  c10::SmallVector<int32_t, 2> release;   // Slots, after the work.
  bool only_feeds_results = false;        // Nothing that is saved, written or dispatched needs it.
  bool reads_sum = false;                 // Its kernel may have postponed the last part of that.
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
  c10::SmallVector<Arena, 1> arenas;
  int64_t cost = 0;  // Roughly, the elements touched; dispatching counts as some.
  uint32_t fused_ops = 0, dispatched_ops = 0;  // Without views.
  bool dispatches = false;
  std::unique_ptr<const Conductor> conductor;
  std::unique_ptr<PlanNotes> notes = std::make_unique<PlanNotes>();

  [[nodiscard]] int64_t arena_bytes() const;
  // Null for the step of a kernel.
  [[nodiscard]] const Node* dispatched_by(const PlanStep& step) const {
    const auto* dispatched = std::get_if<DispatchedNode>(&step.work);
    return dispatched == nullptr ? nullptr : &graph.nodes[dispatched->node];
  }
};

enum class Direction : uint8_t { Forward, Backward };

// Runs all passes, in order.
Plan make_plan(Graph graph, Direction direction = Direction::Forward);

// Keeps of the graph only the nodes that get dispatched, where many plans are kept for one graph.
void drop_fused_nodes(Plan& plan);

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

// What its targets say of how it runs, such as the tier on CUDA. Mostly empty.
std::string status_of(const Plan& plan);

std::string to_string(const Plan& plan);

}  // namespace firesteel
