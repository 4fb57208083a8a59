// Where our kernel competes with torch's own, the two are timed on this machine.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <chrono>

#include "cpu/tuning.h"

namespace firesteel::cpu {

// Whatever the thread is in the middle of, our trials are plain ops on the CPU.
struct PlainOps {
  c10::impl::ForceDispatchKeyGuard keys{c10::default_included_set, c10::default_excluded_set};
};

// They take turns, so that a busy moment hits both. The first round warms them.
inline bool keeps_up(c10::function_ref<void()> ours, c10::function_ref<void()> torchs) {
  using Clock = std::chrono::steady_clock;
  Clock::duration least[] = {Clock::duration::max(), Clock::duration::max()};
  for (int turn = 0; turn < 8; ++turn) {
    const Clock::time_point start = Clock::now();
    (turn % 2 == 0 ? ours : torchs)();
    least[turn % 2] = std::min(least[turn % 2], Clock::now() - start);
  }
  return least[0] <= kWorthOfEpilogue * least[1];
}

}  // namespace firesteel::cpu
