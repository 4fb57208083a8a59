// The keywords of `firesteel.compile`.
#pragma once

#include <cstdint>

namespace firesteel {

enum class Dynamic : uint8_t { Never, OnChange, Always };

struct Options {
  bool fullgraph = false;
  Dynamic dynamic = Dynamic::OnChange;
  bool freeze = false;
};

}  // namespace firesteel
