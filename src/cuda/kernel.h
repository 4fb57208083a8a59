// The step of a plan for one group, or for a batch of them. It never waits for the compiler or for
// the device, unless that is asked for.
#pragma once

#include "plan/plan.h"

namespace firesteel::cuda {

class Launch;

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Graph& graph, std::span<const Group> groups);
  ~LoopKernel() override;

  void run(Workspace& workspace) const override;
  [[nodiscard]] std::string describe() const override;

  // Null for any other step.
  static const LoopKernel* of(const PlanStep& step);

  [[nodiscard]] std::vector<ValueId> written() const;
  [[nodiscard]] bool takes_numbers() const;
  // Whether its next runs will queue the same work as one now.
  [[nodiscard]] bool is_settled() const;
  // Each names some ops, and why the dispatcher has them.
  [[nodiscard]] std::vector<std::string> retirements() const;
  // Equal for two kernels only if they do the same to the same values.
  [[nodiscard]] std::string fingerprint() const;

 private:
  std::vector<std::unique_ptr<Launch>> launches_;
};

}  // namespace firesteel::cuda
