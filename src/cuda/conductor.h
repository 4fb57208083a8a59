// Runs a plan with CUDA graphs for its stretches, and step by step wherever there is none.
#pragma once

#include "cuda/pool.h"

namespace firesteel::cuda {

class GraphConductor final : public Conductor {
 public:
  GraphConductor(const Plan& plan, std::vector<Stretch> stretches);

  void run(Workspace& workspace) const override;

  struct Status {
    size_t stretches = 0, replayed = 0, instances = 0;  // As of the last run.
    std::string obstacle;                               // Of the first that was not replayed.
  };
  [[nodiscard]] Status status() const;

 private:
  bool replay(size_t index, Workspace& workspace) const;

  Platform& platform_ = *Platform::current();
  std::vector<Stretch> stretches_;
  std::vector<std::shared_ptr<Pool>> pools_;
};

}  // namespace firesteel::cuda
