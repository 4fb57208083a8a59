#include "trace/snapshot.h"

namespace firesteel {

uint64_t Snapshot::position_hash() const {
  uint64_t hash = 0;
  for (const FrameSnapshot& frame : frames) {
    PyObject* code = blueprint.constants[frame.slots[kFrameCode].index].get();
    hash = combine_hashes(combine_hashes(hash, reinterpret_cast<uintptr_t>(code)),
                          frame.next_instruction);
  }
  return hash;
}

bool Snapshot::same_as(const Snapshot& other) const {
  const auto same = [](const Ref& a, const Ref& b) { return same_value(a.get(), b.get()); };
  return awaits_result == other.awaits_result && raises_at == other.raises_at &&
         result_sizes == other.result_sizes && changing_inputs == other.changing_inputs &&
         flexible_inputs == other.flexible_inputs && frames == other.frames &&
         blueprint.objects == other.blueprint.objects &&
         std::ranges::equal(blueprint.constants, other.blueprint.constants, same);
}

}  // namespace firesteel
