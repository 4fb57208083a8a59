// Every threshold of capture. docs/limits.md explains them to users.
#pragma once

#include <cstddef>

namespace firesteel::limits {

inline constexpr size_t kInliningDepth = 200;
inline constexpr size_t kAlternativesAtJunction = 128;
inline constexpr size_t kSegments = 8192;
inline constexpr size_t kTraceSize = 2'000'000;  // Checks, effects and graph nodes, in all.
inline constexpr size_t kNodesInGraph = 100'000;
inline constexpr size_t kInstructionsInSegment = 8'000'000;
// Past these counts of snapshots at one instruction, first their numbers and then their containers
// become inputs, which closes loops.
inline constexpr size_t kSnapshotsWithNumbers = 16;
inline constexpr size_t kSnapshotsWithContainers = 64;
// After giving up, the data in a snapshot with more values than this is built.
inline constexpr size_t kValuesInLooseSnapshot = 256;

// After giving up, and so many fallbacks in a row, the trace is tried at doubling intervals.
inline constexpr size_t kCallsInVain = 64, kMostCallsPerRetry = 8191;

// A graph whose sizes change keeps as many plans as have this many nodes in all, within bounds.
inline constexpr size_t kNodesInPlans = 100'000;
inline constexpr size_t kFewestPlans = 16, kMostPlans = 256;

}  // namespace firesteel::limits
