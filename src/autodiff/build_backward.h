#pragma once

#include <optional>

#include "autodiff/region.h"

namespace firesteel {

// Everything that one run of a region's backward depends on.
struct BackwardRequest {
  struct Seed {
    ValueId value;
    c10::DimVector strides;
    bool requires_grad = false;
    bool operator==(const Seed&) const = default;
  };
  std::vector<Seed> seeds;   // The values that gradients have arrived for.
  std::vector<bool> wanted;  // By the region's input.
  bool create_graph = false;
  bool unfused = false;          // Each node will go through the dispatcher.
  bool shows_gradients = false;  // Those on the way are outputs too, for anomaly mode.
  bool is_stale = false;         // As in Derivation.
  std::optional<c10::ScalarType> autocast;

  bool operator==(const BackwardRequest&) const = default;
};

struct Backward {
  Graph graph;                    // Its inputs are the seeds, and then saved values.
  std::vector<size_t> saved;      // For each of the latter, its position among the region's.
  std::vector<size_t> receivers;  // For each of the first outputs, the region's input that gets it.
  std::vector<int32_t> shown;     // For each further output, the forward node whose rule gave it.
};

Backward build_backward(const Region& region, const BackwardRequest& request);

}  // namespace firesteel
