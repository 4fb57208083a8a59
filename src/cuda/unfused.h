// A group's own ops, through the dispatcher, on the memory that its kernel would use. They serve
// until that is compiled, judge its first launch, and serve for good if it is retired.
#pragma once

#include "runtime/workspace.h"

namespace firesteel::cuda {

class Unfused {
 public:
  Unfused(const Graph& graph, const Group& group);

  void run(const Workspace& workspace) const;

  struct Result {
    ValueId value;
    bool is_new;
  };
  std::vector<Result> results;
  std::vector<ValueId> loads;
  uint32_t ops;     // As the plan counts them.
  bool has_halves;  // Something is rounded to half precision on the way.
  [[nodiscard]] bool takes_numbers() const {
    return std::ranges::any_of(own_.values, &GraphValue::is_number);
  }
  [[nodiscard]] std::string names() const;

 private:
  ValueId import(const Graph& graph, const Group& group, ValueId value);
  void import(const Graph& graph, const Group& group, Node node);

  Graph own_;
  std::vector<ValueId> sources_;  // By input. None where an op takes only the layout of a tensor.
  std::unordered_map<ValueId, ValueId> imported_;  // While it is being made.
};

}  // namespace firesteel::cuda
