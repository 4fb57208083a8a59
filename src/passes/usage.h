#pragma once

#include "graph/graph.h"

namespace firesteel {

// Who reads and writes each value of a graph.
struct Usage {
  explicit Usage(const Graph& graph);

  // By value.
  std::vector<int32_t> reads;  // Leaving the graph counts as one.
  std::vector<int32_t> last_reader;
  // By storage.
  std::vector<int32_t> last_write;  // A node, or -1.
  std::vector<bool> reachable;      // The program can get at it: an input, or a value that escapes.
  std::vector<bool> opaque;         // An op that is not known sees it, and may keep or write it.
};

// By value: whether the program gets its tensor, as an output or through an exit.
std::vector<bool> escaping_values(const Graph& graph);

}  // namespace firesteel
