// Injected faults of allocation, for tests.
#pragma once

namespace firesteel::cpu {

void may_run_out_of_memory();
// From now on they can strike in torch's own allocator too.
void let_tensor_allocations_fail();

}  // namespace firesteel::cpu
