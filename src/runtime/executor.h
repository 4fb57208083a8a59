// Runs plans.
#pragma once

#include <span>
#include <stdexcept>

#include "plan/plan.h"

namespace firesteel {

// A borrowed tensor, or else a number.
struct PlanInput {
  const at::Tensor* tensor = nullptr;
  c10::Scalar number;
  at::Tensor* disposable = nullptr;  // If set, it is emptied after the last use of the input.
};

// An op gave a result of another layout than the one that it was recorded with.
struct LayoutChanged : std::runtime_error {
  explicit LayoutChanged(c10::OperatorHandle op)
      : std::runtime_error("the layout of a result of " + op.schema().name() + " changed"),
        op(std::move(op)) {}
  c10::OperatorHandle op;
};

// Follows one run of a plan.
class Overseer {
 public:
  virtual ~Overseer() = default;
  // Called before each step. It stops the run by throwing.
  virtual void poll() = 0;

  // Nobody will look at the data of the results, so it need not be computed.
  bool drops_results = false;
  // The exit of the node that is running, if that has one, and the tensors that it keeps.
  int32_t exit = -1;
  std::vector<at::Tensor> kept;
};

// The inputs must have the graph's layouts, apart from their storage offsets.
void run_plan(const Plan& plan, std::span<const PlanInput> inputs, std::span<at::Tensor> outputs,
              Overseer* overseer = nullptr);

// Runs each node through the dispatcher, on tensors of any kind.
void run_unfused(const Graph& graph, std::span<const PlanInput> inputs,
                 std::span<at::Tensor> outputs);

}  // namespace firesteel
