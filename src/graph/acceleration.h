// This header needs none of torch's.
#pragma once

#include <cstdint>

namespace firesteel {

// How far the target of a GPU may go. Each tier includes the one before.
struct Acceleration {
  enum class Tier : uint8_t { Dispatcher, Kernels, Graphs };
  Tier tier = Tier::Dispatcher;
  bool waits = false;               // For a kernel, where the dispatcher could serve meanwhile.
  const char* held_back = nullptr;  // Why the tier is not the one that was asked for.

  bool operator==(const Acceleration&) const = default;
};

}  // namespace firesteel
