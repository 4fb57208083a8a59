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
// Past these counts of snapshots at one instruction, first their scalars and then their containers
// become inputs, which closes loops.
inline constexpr size_t kSnapshotsWithScalars = 16;
inline constexpr size_t kSnapshotsWithContainers = 64;
// After giving up, the data in a snapshot with more values than this is built.
inline constexpr size_t kValuesInLooseSnapshot = 256;

// An op that would need an exit is called directly once those of its segment hold so many objects.
inline constexpr size_t kSizeOfNodeExits = 100'000;
// The same in a loop that reads no new tensor, and so runs over time and not over layers: after so
// many turns, or so many nodes. It can then close into a cycle.
inline constexpr size_t kTurnsWithNodeExits = 32, kNodesInTurnsWithExits = 1000;

// A loop that has had so many turns becomes a cycle once its graph has so many nodes, or its
// segment so many instructions.
inline constexpr int kTurnsBeforeCycle = 256;
inline constexpr size_t kNodesBeforeCycle = 20'000, kInstructionsBeforeCycle = 4'000'000;

// Each gradient that a graph takes in is tried on all the graph before it.
inline constexpr size_t kGradientsInGraph = 32;
// What torch's own code makes of sizes and numbers holds for those alone. After so many recordings
// at one junction, such code is called for real if they change.
inline constexpr size_t kRecordingsWithPinnedSizes = 16;

// A built-in that reads all of a container is called for real if that holds more numbers or strings
// than this, or has had so many lengths.
inline constexpr size_t kElementsToGuard = 256;
inline constexpr size_t kLengthsToGuard = 2;
// A loop over a container that has grown to so many lengths is left to CPython.
inline constexpr size_t kLengthsToUnroll = 4;

// A segment ends once it has let go of so many bytes of tensors, which eager would have freed.
inline constexpr size_t kBytesLetGo = 32 << 20;
// It also ends after so much work that a signal could not stop: sooner in a loop that has more
// turns than a model has layers.
inline constexpr double kSecondsWithoutSignals = 5, kSecondsInLongLoop = 0.1;
inline constexpr int kTurnsOfLongLoop = 128;
// After so many recordings that signals have cut short, the pieces are kept.
inline constexpr size_t kRecordingsLostToSignals = 3;

// The traces of so many callables that are compiled again and again are kept for the next time.
inline constexpr size_t kRecentTraces = 32, kRecordingsToInherit = 16;

// After giving up, and so many fallbacks in a row, the trace is tried at doubling intervals.
inline constexpr size_t kCallsInVain = 64, kMostCallsPerRetry = 8191;

// A graph whose sizes change keeps as many plans as have this many nodes in all, within bounds.
inline constexpr size_t kNodesInPlans = 100'000;
inline constexpr size_t kFewestPlans = 16, kMostPlans = 256;
// Each time that a dropped plan is needed again, there is room for one more, up to this.
inline constexpr size_t kMostRecurringPlans = 4096;

// A callable that has had so many calls, and no replay, says so.
inline constexpr uint64_t kCallsBeforeNeverReplayed = 12;

}  // namespace firesteel::limits
