// Every threshold of the CUDA target. None changes what is computed beyond the order of a sum.
// They follow from an H100's published sizes, and have not been tuned on a device.
#pragma once

#include <cstdint>

namespace firesteel::cuda {

// Kernels.

inline constexpr int64_t kWarp = 32, kBlockThreads = 256;
// The threads that share a row. With more, each would have too few registers.
inline constexpr int64_t kLargestTeam = 512;
// Teams of up to a warp come together in blocks of this size.
inline constexpr int64_t kSmallTeamsBlock = 128;
// A thread moves this many bytes of a tensor at once, as at most so many elements.
inline constexpr int64_t kPackBytes = 16, kWidestPack = 8;
// Packs are narrowed until the live values fit these registers, and the code this many operations.
inline constexpr int64_t kRegistersForValues = 80, kMostUnrolled = 1024;
// With more loads than this, each waits until it is needed.
inline constexpr int64_t kMostEarlyLoads = 12;
// A sum is spread over about this many blocks, if each thread then still has this many terms.
inline constexpr int64_t kBlocksForSums = 512, kTermsForThread = 8;
// With up to this many terms for each thread, a sum is not worth a second launch.
inline constexpr int64_t kMostTermsInOneLaunch = 32;
// A few rows that are longer than this are summed in shares.
inline constexpr int64_t kLongestRowForTeam = 1 << 16, kFewestRowsForTeams = 64;
// Parameters of a launch are limited to 4 KB.
inline constexpr int64_t kMostWords = 508;

inline constexpr unsigned kMostCompilerThreads = 8;
// A first launch is compared with the dispatcher in this many elements at each end of a result.
inline constexpr int64_t kMostCompared = 1 << 22;

// Graphs.

// A replay costs about as much as this many launches.
inline constexpr int64_t kFewestLaunchesInGraph = 3;
// What the device can copy in the time that the host takes for one launch.
inline constexpr int64_t kCopiedBytesPerLaunch = 4 << 20;
// A larger input is always read where it lies.
inline constexpr int64_t kLargestCopiedInput = 1 << 20;
// Inputs have to lie at the same addresses in this many of the last runs before they are captured.
inline constexpr int64_t kRunsBeforeCapture = 3, kRememberedRuns = 32;
// For one stretch of a plan: the instances at a time, and the captures in all.
inline constexpr int64_t kMostInstances = 8, kMostCaptures = 24;

}  // namespace firesteel::cuda
