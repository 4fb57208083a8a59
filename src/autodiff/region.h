// A part of a forward graph that becomes one node of torch's autograd.
//
// Gradients enter a region only at its root, and nothing outside it can name a value inside. So the
// engine sums, skips and frees around regions just as it does around eager's ops.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "graph/graph.h"

namespace firesteel {

struct CompiledBackward;
class CustomDerivative;

struct Region {
  struct Input {
    ValueId value;
    int32_t region = -1;          // The one whose root it is; otherwise its tensor has its history.
    ValueId receiver = kNoValue;  // Of the gradient: the value, or the weight that it is a cast of.
  };

  // What eager does with a tensor that the program can reach, weakest first.
  enum class Hold : uint8_t { Copy, Itself, View };

  std::shared_ptr<const Graph> forward;
  int32_t index = 0;
  std::vector<int32_t> nodes;  // Ascending.
  ValueId root = kNoValue;
  bool root_is_tensor = false;
  std::vector<Input> inputs;   // Those that require grad.
  std::vector<ValueId> saved;  // Tensors and numbers. Backward computes the rest again.
  std::vector<Hold> holds;     // By saved value.
  // Positions in `saved` of values from inside, other than the root, that depend on an input.
  std::vector<size_t> saved_inside;
  bool has_kernels = false;                                 // On the device of its root.
  bool eager_saves = false;                                 // So a second backward is an error.
  bool is_spent = false;                                    // The graph itself has run the first.
  std::vector<const CustomDerivative*> custom_derivatives;  // Those of its nodes, once each.

  // The region of the same graph whose backward mostly runs next, and how many follow in all.
  std::weak_ptr<const Region> next;
  size_t followers = 0;
  mutable std::atomic_flag is_prepared;  // A backward has been built for it ahead of need.

  // Built on first need.
  mutable std::mutex mutex;
  mutable std::vector<std::shared_ptr<const CompiledBackward>> backwards;
};

}  // namespace firesteel
