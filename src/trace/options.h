// The keywords of `firesteel.compile`.
#pragma once

#include <cstdint>

#include "graph/acceleration.h"
#include "python/ref.h"

namespace firesteel {

enum class Dynamic : uint8_t { Never, OnChange, Always };

struct Options {
  bool fullgraph = false;
  Dynamic dynamic = Dynamic::OnChange;
  bool freeze = false;
  Ref backend;  // Null, or what compiles a graph.
  Acceleration acceleration;
  Ref exporter;            // No keyword. If set, it gets each segment, and none is replayed.
  bool has_cycles = true;  // No keyword. If not, every loop is unrolled.
  bool is_trial = false;   // No keyword. As in GraphSettings.
};

}  // namespace firesteel
