// The interpreter's state between two segments. Its registers are the next segment's inputs.
#pragma once

#include "trace/blueprint.h"

namespace firesteel {

struct FrameSnapshot {
  std::vector<Operand> slots;  // By FrameSlot.
  int32_t next_instruction = 0;
  bool discards_result = false;

  bool operator==(const FrameSnapshot&) const = default;
};

// Whether the sizes of the tensors that a real call gives may change under unchanged operands.
enum class ResultSizes : uint8_t { Fixed, MayVary, Vary, VaryInCount };

struct Snapshot {
  Blueprint blueprint;
  std::vector<FrameSnapshot> frames;  // Outermost first; none at the entry.
  Ref keywords;                       // At the entry, the inputs are a callable and its arguments.
  bool is_callback = false;           // An entry for a function that torch calls back.
  bool awaits_result = false;
  // The instruction at which a signal's exception is raised, where that is not the next one.
  int32_t raises_at = -1;
  ResultSizes result_sizes = ResultSizes::Fixed;
  std::vector<int32_t> changing_inputs;  // Scalars that are known to vary.
  std::vector<int32_t> flexible_inputs;  // As in Value::is_flexible.

  // Equal for snapshots that stand at the same instructions.
  [[nodiscard]] uint64_t position_hash() const;
  [[nodiscard]] bool same_as(const Snapshot& other) const;
};

inline uint64_t combine_hashes(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ (seed >> 29U) ^ value) * 0x9E3779B97F4A7C15ULL + seed;
  return mixed ^ (mixed >> 32U);
}

}  // namespace firesteel
