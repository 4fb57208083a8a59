#pragma once

#include "runtime/executor.h"

namespace firesteel {

// Runs a graph op by op, leaving no trace, to compare a plan's results with.
class CrossCheck {
 public:
  CrossCheck(const Graph& graph, std::span<const PlanInput> inputs);
  // After the plan has run. Tells the diagnostics.
  void compare(std::span<const at::Tensor> outputs) const;

 private:
  struct Written {
    ValueId value;
    at::Tensor actual, expected;
  };

  const Graph& graph_;
  bool has_run_ = false;
  std::vector<at::Tensor> expected_;
  std::vector<Written> written_;
  std::unordered_map<ValueId, double> terms_;  // By output: the largest of what its op reads.
};

}  // namespace firesteel
