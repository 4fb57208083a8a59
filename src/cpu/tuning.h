// Every threshold of the CPU target. Each trades speed for speed or memory, and none changes what
// is computed beyond the order of a sum. This header needs none of torch's.
#pragma once

#include <cstdint>

namespace firesteel::cpu {

inline constexpr int64_t kCacheLineFloats = 16;

// Threads and memory.

// What repays waking a thread. A unit of work is about one arithmetic operation on one float.
inline constexpr int64_t kWorkPerThread = 24'000;
// A thread keeps this many blocks of working memory, each up to this size. They nest: a call's
// arena, then a step's padded image, then a thread's scratch.
inline constexpr int kMostSpareBlocks = 6;
inline constexpr int64_t kLargestSpareBlock = int64_t{32} << 20;
// From here on memory is asked for in huge pages, where the system has them: a fault then brings
// 512 times as much.
inline constexpr int64_t kFewestBytesForHugePages = int64_t{2} << 20;

// Loops.

// Small enough for several tiles in L1, large enough to hide the call of a routine.
inline constexpr int64_t kTileFloats = 512;
// Longer rows would push a tile out of the cache, and their sums would lose precision.
inline constexpr int64_t kLongestRow = 1 << 16;
// Each thread keeps this many running totals.
inline constexpr int64_t kMostSums = 1 << 15;
// Past this many elements in float64, ATen is quicker than a call of the C library for each; and
// past this many, its `log`, `erf` and `tanh` are quicker than SLEEF's.
inline constexpr int64_t kMostForLibrary = 256, kMostForSleef = 1 << 15;
// A smaller mask does not repay copying the generator's state.
inline constexpr int64_t kSmallestOwnMask = 256;
// Sums down columns go through float32 for so many rows at a time.
inline constexpr int64_t kRowsInPartialSum = 32;
// A batch norm's loop over shorter planes would spend its time between them.
inline constexpr int64_t kShortestPlane = 32;

// Products.

// From here on packing is a small share of the work, and torch's BLAS may do the rest better. The
// two are timed once, on a product of those sizes.
inline constexpr int64_t kFewestRowsForBlas = 1025, kNarrowestForBlas = 256;
inline constexpr int64_t kTimedRows = 1536, kTimedSide = 512;
// Up to here the matrices of a batch are multiplied with no packing, and in one call.
inline constexpr int64_t kMostWorkForSmall = 512, kMostWorkForSmallNumbers = 256;
// Up to here the right operand is read as it lies, and not packed.
inline constexpr int64_t kMostRowsForDots = 20;
inline constexpr int64_t kFewestColumnsAsTheyLie = 4;
// Weights of four bits are widened anew for each of up to so many rows.
inline constexpr int64_t kMostRowsForNibbleDots = 3;
// How far ahead those weights are fetched.
inline constexpr int64_t kBytesAhead = 384;
// Up to here the weights' way from memory is a large share of the time, so blocks are narrow, and
// deep enough to be read in long runs.
inline constexpr int64_t kMostRowsForPanels = 200, kDeepestPanel = 1024,
                         kFloatsOfNarrowBlock = 32'768;
// Otherwise a packed block takes two fifths of L2. A strip of rows of its depth stays in L1.
inline constexpr int64_t kCacheBytesPerBlockFloat = 10, kDeepestBlock = 768;
inline constexpr int64_t kFewestBlockFloats = 49'152, kMostBlockFloats = 147'456;
// A transposed left operand is copied this many rows at a time.
inline constexpr int64_t kGroupRows = 48;
// That is done anew for each block, so those are then wider and less deep.
inline constexpr int64_t kDeepestBlockForCopies = 256;
// What it costs a thread to pack the right operand and to read the left, in rows and in columns.
inline constexpr int64_t kRowsPerPacking = 16, kColumnsPerReading = 8;
// Threads may share the depth too, in parts no shorter than this. Adding their results up costs so
// many multiplications for each element.
inline constexpr int64_t kShortestSharedDepth = 256, kCostOfPartialSum = 64;
// A thread's share of a large product is cut into pieces, which the quicker threads take more of.
inline constexpr int64_t kMostPieces = 8, kFewestPieceRows = 768, kFewestPieceColumns = 192;
inline constexpr int64_t kFewestRowsForPieces = 256;

// A product in half precision widens this many floats of its left operand at a time, though never
// so few rows that packing the right one would not repay. It sums this many before it rounds them.
inline constexpr int64_t kMostWidenedFloats = 1 << 20, kMostUnroundedFloats = 1 << 16;
inline constexpr int64_t kFewestWidenedRows = 192, kMostWidenedRows = 1024;
// From this many multiplications on, matrix instructions repay a call of oneDNN.
inline constexpr int64_t kLeastWorkForMatrixUnits = 1 << 20;
// One call of those gives this many rows and columns. The block that is packed for them stays in
// L2.
inline constexpr int64_t kUnitRows = 32, kUnitColumns = 64;
inline constexpr int64_t kUnitBlockColumns = 256, kDeepestUnitBlock = 1024;
// That many rows share one packing, or fewer where they have to be copied first.
inline constexpr int64_t kMostUnitBlockRows = 512, kMostCopiedHalves = 1 << 21;
// Ours may take this much longer than torch's product, after which an activation is another pass.
inline constexpr double kWorthOfEpilogue = 1.08;
inline constexpr int64_t kLargestTimedSide = 1024;
// In float64: the depth of a block, and the work past which torch's BLAS may be quicker.
inline constexpr int64_t kDeepestWideBlock = 256, kMostWideRowsForDots = 3, kMostWideWork = 1 << 20;
// The same for a thin one whose operands do not lie along their dot products.
inline constexpr int64_t kMostThinWideWork = 1 << 10;

// Attention.

// A block of scores has to stay in the cache.
inline constexpr int64_t kMostKeys = 4096, kBlockScores = 65'536;
// Enough to repay packing the keys.
inline constexpr int64_t kFewestBlockQueries = 96, kMostBlockQueries = 288;
// Flex attention skips by blocks of this size. More queries repay packing; fewer skip more keys.
inline constexpr int64_t kFlexQueries = 72, kFlexKeys = 16;
// Without our kernel the backward holds all scores at once, where torch's own would not.
inline constexpr int64_t kMostHeldScores = 1 << 22;

// Rows.

// A call for each row repays from this width on, or while there are few.
inline constexpr int64_t kNarrowestRows = 4, kMostNarrowRows = 128;
// How far ahead a row is fetched.
inline constexpr int64_t kRowsAhead = 6;

// Recurrent layers.

// Up to so many cells, over all steps and layers, are spelled out.
inline constexpr int64_t kMostCells = 512;

// Convolutions.

// With fewer channels most lanes would idle; with more taps a panel would not fit a block.
inline constexpr int64_t kFewestChannels = 8, kMostTaps = 1024, kMostTapsPerPixel = 32;
// A pitch that is a multiple of this would put all pixels into a few sets of the cache.
inline constexpr int64_t kCollidingPitch = 128;
// In multiplications: what Winograd's transforms cost for one filter, and for one channel of a
// tile. It is used where the whole comes to less than this share of the direct work.
inline constexpr double kCostOfFilter = 200, kCostOfTile = 160, kWorthOfWinograd = 0.85;
// A thread takes this many tiles at a time. For a weight's gradient, all take this many.
inline constexpr int64_t kFewestBlockTiles = 12, kMostBlockTiles = 48, kMostGradientTiles = 512;

}  // namespace firesteel::cpu
